package diagnose

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/reconstruct/codes"
)

// unusedStaged judges the staged volumes that no pod refers to. troubled holds the pods that have a problem.
func (j *Judge) unusedStaged(troubled map[types.UID]Advice) []Finding {
	// The kubelet stages a volume before it makes the pod's directory for it, and unstages it after it has removed that.
	// A pod that the list shows alive may have been trying to start for any length of time.
	starting, expected := false, false
	for _, p := range j.node.Pods {
		if _, has := troubled[types.UID(p.UID)]; !has && p.Idle() {
			c := podCase{Judge: j, pod: p, fate: j.fate(p)}
			starting = starting || c.settingUp() && !p.HasRun
			expected = expected || j.recent(p.EmptiedAt) || c.fate == live && !p.HasRun || c.settingUp() && j.recent(j.node.KubeletStarted)
		}
	}
	var findings []Finding
	for _, st := range j.node.Staged {
		if len(st.Pods) > 0 || st.Claim != nil || slices.ContainsFunc(st.Points, (*survey.Point).Broken) {
			continue
		}
		f := Finding{Code: codes.UnusedStagedVolume, Severity: codes.Stuck, Path: st.Path, Driver: st.Metadata.Driver, Advice: j.unstageAdvice(st)}
		for _, point := range st.Points {
			f.absorb(Finding{Severity: codes.Stuck, Holders: point.Holders})
		}
		switch {
		case st.Point() == nil && j.recent(st.ReleasedAt):
			f.Code, f.Severity, f.Detail = codes.WaitingForKubelet, codes.Note, "it was released, and is waiting for the kubelet"
			f.Advice = waitForRetry
		case st.Point() == nil:
			f.Severity, f.Detail = codes.Note, "no pod refers to it, and nothing is mounted there"
		case FrozenPoint(st.Points) != nil:
			frozen := FrozenPoint(st.Points)
			f.Code, f.Detail, f.Holders, f.Advice = codes.FrozenDisk, DescribeFrozen(frozen), slices.Clone(frozen.FrozenWriters), thaw(frozen)
		case len(f.Holders) > 0:
			f.Detail, f.Advice = Describe(st.Point().First())+" is in use, and no pod refers to it", stopHolder
		case expected, starting && j.recent(st.Birth.Time):
			f.Code, f.Severity, f.Detail = codes.WaitingForKubelet, codes.Note, "no pod refers to it, but one is starting or ending; it is waiting for the kubelet"
			f.Advice = waitForRetry
		default:
			f.Detail = Describe(st.Point().First()) + " is mounted, and no pod refers to it"
		}
		findings = append(findings, f)
	}
	return findings
}

// buriedStaged finds the staged mounts in use that one unmount will not take.
func (j *Judge) buriedStaged() []Finding {
	var findings []Finding
	for _, st := range j.node.Staged {
		p := st.Point()
		if p == nil || len(st.Pods) == 0 || p.Broken() {
			continue
		}
		for _, fault := range stackFaults(p) {
			severity := codes.Degraded
			if fault.Code == codes.StackedMount && isRecovered(p) {
				severity = codes.Note
			}
			findings = append(findings, Finding{
				Code: fault.Code, Severity: severity, Path: p.Path, Detail: fault.Detail, Driver: st.Metadata.Driver, Pods: j.podRefs(st.Pods...),
				Advice: inspect("scan again once its pods have gone; they keep working, but the driver may fail to unstage it"),
			})
		}
	}
	return findings
}

func (j *Judge) unstageAdvice(st *survey.Staged) Advice {
	if st.Plugin == layout.CSIPlugin && j.node.Registered[st.Metadata.Driver] {
		return Advice{Remedy: codes.ReuseVolume, Text: "run a pod with this volume on this node and delete it, and the kubelet has the driver unstage it"}
	}
	return Advice{Remedy: codes.BypassDriver, Text: "prune it without its driver if the kubelet will not unstage it, as when its driver is gone for good"}
}

func (j *Judge) nodeFindings() []Finding {
	var findings []Finding
	add := func(code codes.Finding, severity codes.Severity, path, detail, advice string) {
		findings = append(findings, Finding{Code: code, Severity: severity, Path: path, Detail: detail, Advice: inspect(advice)})
	}
	for _, p := range j.node.Others {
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
	if j.node.ReadOnly != "" {
		add(codes.ReadOnlyMount, codes.Degraded, j.node.PodsDir, j.node.ReadOnly, "drain the node and repair its disk; until then the kubelet can neither make nor remove a volume")
	}
	for _, text := range j.node.Unread {
		add(codes.Unreadable, codes.Degraded, "", text, "find out why; until then the scan may lack something")
	}
	for _, l := range j.node.UntiedLoops {
		add(codes.UntiedLoop, codes.Note, l.Device, "it has lost its file's path and cannot be tied to a pod", "leave it attached")
	}
	for _, path := range j.node.Strays {
		add(codes.StrayEntry, codes.Note, path, "it is not a pod's directory", "leave it alone")
	}
	if gap := j.gap(); !j.list.At.IsZero() && gap != "" {
		add(codes.PartialList, codes.Note, "", gap, "scan with the whole list to find orphans too")
	}
	return findings
}
