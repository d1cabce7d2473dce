package diagnose

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/reconstruct/codes"
)

// kubeletActivity looks for a pod on whose account the kubelet may be staging or unstaging a volume. The kubelet stages a
// volume before it makes the pod's directory for it, and unstages it after it has removed that directory, so for a while
// nothing on disk ties the two together. Pods that are in troubled have a problem, and explain nothing.
//
// explainsNew is enough to explain a volume that was staged recently, and explainsAny one of any age.
func (d *Diagnoser) kubeletActivity(troubled map[types.UID]Advice) (explainsNew, explainsAny bool) {
	for _, p := range d.node.Pods {
		if _, isTroubled := troubled[types.UID(p.UID)]; isTroubled || !p.Idle() {
			continue
		}
		c := d.inContext(p)
		justLostAVolume := d.isRecent(p.EmptiedAt)
		// A pod that the list shows alive may have been trying to start for any length of time.
		waitsToStart := c.status == statusLive && !p.HasRun
		resumedByNewKubelet := c.mayBeSettingUp() && d.isRecent(d.node.KubeletStarted)
		explainsNew = explainsNew || c.mayBeSettingUp() && !p.HasRun
		explainsAny = explainsAny || justLostAVolume || waitsToStart || resumedByNewKubelet
	}
	return explainsNew, explainsAny
}

// unusedStagedFindings reports the staged volumes that no pod refers to. troubled holds the pods that have a problem.
func (d *Diagnoser) unusedStagedFindings(troubled map[types.UID]Advice) []Finding {
	explainsNew, explainsAny := d.kubeletActivity(troubled)
	var findings []Finding
	for _, st := range d.node.Staged {
		if len(st.Pods) > 0 || st.Claim != nil || slices.ContainsFunc(st.Points, (*survey.Point).Broken) {
			continue
		}
		f := Finding{Code: codes.UnusedStagedVolume, Severity: codes.Stuck, Path: st.Path, Driver: st.Metadata.Driver, Advice: d.unstageAdvice(st)}
		for _, point := range st.Points {
			f.takeSeverityAndHolders(Finding{Severity: codes.Stuck, Holders: point.Holders})
		}
		switch {
		case st.Point() == nil && d.isRecent(st.ReleasedAt):
			f.Code, f.Severity, f.Detail = codes.WaitingForKubelet, codes.Note, "it was released, and is waiting for the kubelet"
			f.Advice = waitForRetry
		case st.Point() == nil:
			f.Severity, f.Detail = codes.Note, "no pod refers to it, and nothing is mounted there"
		case FrozenPoint(st.Points) != nil:
			frozen := FrozenPoint(st.Points)
			f.Code, f.Detail, f.Holders, f.Advice = codes.FrozenDisk, DescribeFrozen(frozen), slices.Clone(frozen.FrozenWriters), thaw(frozen)
		case len(f.Holders) > 0:
			f.Detail, f.Advice = DescribeMount(st.Point().First())+" is in use, and no pod refers to it", stopHolder
		case explainsAny, explainsNew && d.isRecent(st.Birth.Time):
			f.Code, f.Severity, f.Detail = codes.WaitingForKubelet, codes.Note, "no pod refers to it, but one is starting or ending; it is waiting for the kubelet"
			f.Advice = waitForRetry
		default:
			f.Detail = DescribeMount(st.Point().First()) + " is mounted, and no pod refers to it"
		}
		findings = append(findings, f)
	}
	return findings
}

// stackedStagedFindings reports the staged volumes that pods use, and that have stacked or hidden mounts. A driver's
// single unmount will not clear those.
func (d *Diagnoser) stackedStagedFindings() []Finding {
	var findings []Finding
	for _, st := range d.node.Staged {
		p := st.Point()
		if p == nil || len(st.Pods) == 0 || p.Broken() {
			continue
		}
		for _, fault := range layerObstacles(p) {
			severity := codes.Degraded
			if fault.Code == codes.StackedMount && isRemountedByDriver(p) {
				severity = codes.Note
			}
			findings = append(findings, Finding{
				Code: fault.Code, Severity: severity, Path: p.Path, Detail: fault.Detail, Driver: st.Metadata.Driver, Pods: d.podRefs(st.Pods...),
				Advice: inspect("scan again once its pods have gone; they keep working, but the driver may fail to unstage it"),
			})
		}
	}
	return findings
}

func (d *Diagnoser) unstageAdvice(st *survey.Staged) Advice {
	if st.Plugin == layout.CSIPlugin && d.node.Registered[st.Metadata.Driver] {
		return Advice{Remedy: codes.ReuseVolume, Text: "run a pod with this volume on this node and delete it, and the kubelet has the driver unstage it"}
	}
	return Advice{Remedy: codes.BypassDriver, Text: "prune it without its driver if the kubelet will not unstage it, as when its driver is gone for good"}
}

// nodeFindings reports what concerns neither a pod nor a staged volume.
func (d *Diagnoser) nodeFindings() []Finding {
	var findings []Finding
	add := func(code codes.Finding, severity codes.Severity, path, detail, advice string) {
		findings = append(findings, Finding{Code: code, Severity: severity, Path: path, Detail: detail, Advice: inspect(advice)})
	}
	for _, p := range d.node.Others {
		const advice = "find the pod that has Bidirectional mounts of this directory and of one above it, since each of its starts " +
			"can double the binds; take one out of its spec, and reboot the node when it is drained"
		switch binds := len(p.Layers); {
		case !p.SelfBind:
		case binds > 1:
			add(codes.BindLeak, codes.Degraded, p.Path, fmt.Sprintf("it is bound over itself %d times, which is a leak", binds), advice)
		default:
			add(codes.BindLeak, codes.Note, p.Path, "it is bound over itself, which is how a leak begins", "scan again later, and if the binds have grown in number, "+advice)
		}
	}
	if d.node.ReadOnly != "" {
		add(codes.ReadOnlyMount, codes.Degraded, d.node.PodsDir, d.node.ReadOnly, "drain the node and repair its disk; until then the kubelet can neither make nor remove a volume")
	}
	for _, text := range d.node.Unread {
		add(codes.Unreadable, codes.Degraded, "", text, "find out why; until then the scan may lack something")
	}
	for _, l := range d.node.UntiedLoops {
		add(codes.UntiedLoop, codes.Note, l.Device, "it has lost its file's path and cannot be tied to a pod", "leave it attached")
	}
	for _, path := range d.node.Strays {
		add(codes.StrayEntry, codes.Note, path, "it is not a pod's directory", "leave it alone")
	}
	if gap := d.whyOrphansMayBeMissed(); !d.list.At.IsZero() && gap != "" {
		add(codes.PartialList, codes.Note, "", gap, "scan with the whole list to find orphans too")
	}
	return findings
}
