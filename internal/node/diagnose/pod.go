package diagnose

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// podCase is one pod, with what decides whether its obstacles are problems.
type podCase struct {
	*Judge
	pod  *survey.Pod
	fate fate
}

// podFindings returns first the finding whose advice comes first.
func (j *Judge) podFindings(p *survey.Pod) []Finding {
	c := podCase{Judge: j, pod: p, fate: j.fate(p)}
	var findings []Finding
	passing, starting := false, false
	for _, o := range j.Obstacles(p) {
		if c.passes(o) {
			passing, starting = true, starting || o.Code == codes.HungMount
			continue
		}
		severity, advice := c.weigh(o)
		findings = append(findings, Finding{
			Code: o.Code, Severity: severity, Path: o.Path, Detail: o.Detail, Holders: o.Holders, Advice: advice,
			Failure: o.Failure, Persistent: o.Persistent,
		})
	}
	findings = slices.Concat(findings, c.missingDrivers(), c.doubtfulLoops(), c.impairedVolumes())
	if !slices.ContainsFunc(findings, Finding.isProblem) {
		findings = append(findings, c.withoutCause(passing, starting)...)
	}
	for i := range findings {
		f := &findings[i]
		// Any other advice could end in the kubelet's teardown.
		if f.Pods = j.podRefs(p); f.isProblem() && f.Code != codes.DriverMissing && f.Code != codes.FrozenDisk && MayLoseData(p) {
			f.Advice = c.releaseAdvice()
		} else if f.isProblem() {
			c.guardBackings(f)
		}
	}
	sortFindings(findings)
	return findings
}

// settingUp reports whether the kubelet can be expected to be at work on the volumes of a pod that has no processes.
func (c podCase) settingUp() bool {
	return c.pod.Idle() && (c.fate == live || c.fate == unknown && (c.recent(c.pod.Birth.Time) || c.recent(c.node.KubeletStarted)))
}

// tearingDown reports whether the kubelet has had too little time to take the pod's volumes.
func (c podCase) tearingDown() bool {
	return c.fate == deleted || c.pod.Idle() && c.recent(c.pod.ReleasedAt) ||
		c.fate == finished && (c.recent(c.pod.Birth.Time) || c.recent(c.pod.EmptiedAt))
}

// passes reports whether the obstacle is a state that each pod goes through.
func (c podCase) passes(o Obstacle) bool {
	either := c.settingUp() || c.tearingDown() && !c.pod.Running()
	switch o.Code {
	case codes.UnmountedVolume:
		return either && o.volume.Point == nil
	case codes.BadMetadata:
		return either && o.volume.Metadata.Missing && o.volume.Point == nil
	case codes.FilesInMountPoint:
		return either && c.mayNeedNoMount(o.volume)
	case codes.BrokenBlockVolume:
		// The kubelet makes the link last, so youth explains nothing.
		return either && (c.fate == live || c.tearingDown() || c.recent(c.node.KubeletStarted))
	case codes.HungMount:
		return c.awaitsDaemon(o.point)
	case codes.HeldMount:
		// The kubelet writes a volume's files and changes their owner before the pod starts.
		return either && !slices.ContainsFunc(o.Holders, func(h report.Holder) bool { return !layout.IsKubelet(h.Name) })
	}
	return false
}

// awaitsDaemon reports whether a silent FUSE volume may only lack a daemon that starts with the pod. A driver such as
// GCS FUSE's mounts first, and hands the connection to a sidecar.
func (c podCase) awaitsDaemon(p *survey.Point) bool {
	young := c.recent(c.pod.Birth.Time)
	// A sandbox or an init container runs before the sidecar does. Without a list, only the mount can show that.
	pending := c.fate == live && c.list.Pods[types.UID(c.pod.UID)].Pending || c.fate == unknown && c.pod.Running() && p.NeverAnswered
	notStarted := !c.pod.HasRun && (c.fate == live || c.fate == unknown && young) || young && pending
	ofCSI := slices.ContainsFunc(c.pod.Volumes, func(v *survey.Volume) bool { return v.Point == p && v.Plugin == layout.CSIPlugin })
	return notStarted && (c.pod.Idle() || c.pod.Running()) && ofCSI && p.SilentFUSE()
}

// impairedVolumes finds the volumes that work badly, and are in no teardown's way.
func (c podCase) impairedVolumes() (findings []Finding) {
	for _, point := range c.pod.Points {
		f := Finding{Path: point.Path, Persistent: true}
		switch {
		case point.Role != layout.OnPersistent, c.fate > live:
			continue
		case point.ReadOnly != "":
			f.Code, f.Severity, f.Detail = codes.ReadOnlyMount, codes.Degraded, point.ReadOnly
			f.Advice = c.advise(codes.RecreatePod, "delete all the volume's pods on this node together, once the cause is mended, so that it is checked and mounted anew")
		case point.Slow > 0:
			f.Code, f.Severity = codes.SlowMount, codes.Note
			f.Detail = point.Top().String() + " answers, but kept a request waiting for " + point.Slow.Round(100*time.Millisecond).String()
			f.Advice = inspect("look at its server if that is slower than usual")
		default:
			continue
		}
		findings = append(findings, f)
	}
	return findings
}

func (c podCase) weigh(o Obstacle) (codes.Severity, Advice) {
	severity := codes.Stuck
	if c.fate == live && !askedFor(c.pod) || c.pod.Running() && c.fate != overdue {
		severity = codes.Degraded
	}
	switch o.Code {
	case codes.ExposedData:
		return codes.DataAtRisk, c.releaseAdvice()
	case codes.Unreadable:
		return codes.Degraded, inspect("find out why it cannot be read; until then nothing is known of it")
	case codes.UnprobedMount:
		return codes.Note, inspect("look at it as the mount's own user, since nobody else can tell whether it works")
	case codes.HeldMount:
		return severity, stopHolder
	case codes.ClaimedDisk:
		return severity, freeDisk
	case codes.FrozenDisk:
		return severity, thaw(o.point)
	case codes.StackedMount:
		if severity == codes.Degraded && isRecovered(o.point) {
			return codes.Note, wait("leave it, since a driver recovers a volume that way; if the pod stays after its deletion, scan again")
		}
	case codes.AgentHold:
		return c.weighHold(o.hold)
	case codes.FilesInMountPoint:
		if c.pod.Running() {
			return codes.DataAtRisk, moveFilesOfRunningPod
		}
		return severity, moveFiles
	case codes.BadMetadata, codes.UnmountedVolume, codes.BrokenBlockVolume:
		return severity, c.volumeAdvice(o)
	case codes.ForeignMount:
		if o.point.Held && severity == codes.Degraded {
			return codes.Note, wait("wait for the node agent to take it off when the pod has ended")
		}
		// A server's tree may have mounts of its own, which go when their users do.
		if outer := o.point.Outer.Visible(); c.pod.Running() && o.point.Role == layout.InPersistent && outer != nil && outer.HasServer() {
			return codes.Note, wait("scan again if the pod stays after its deletion")
		}
	}
	return severity, c.releaseAdvice()
}

// missingDrivers has a finding for each of the pod's CSI drivers that is not registered. That is only a problem
// once the kubelet needs the driver, since each upgrade of a driver takes it away for a moment.
func (c podCase) missingDrivers() []Finding {
	needed := c.fate == overdue || c.fate == gone ||
		c.node.HasRegistry && c.pod.Idle() && c.fate != deleted && !c.settingUp()
	if !needed && !c.node.HasRegistry {
		return nil
	}
	var findings []Finding
	for _, v := range c.pod.Volumes {
		driver := v.Metadata.Driver
		if driver == "" || c.node.Registered[driver] || slices.ContainsFunc(findings, func(f Finding) bool { return f.Driver == driver }) {
			continue
		}
		f := Finding{
			Code: codes.DriverMissing, Severity: codes.Note, Driver: driver, Advice: restoreDriver(driver),
			Detail: DriverName(driver) + " is not registered with the kubelet, which can neither set up nor tear down its volumes",
		}
		// An orphan's bare directory can be pruned without its driver.
		if needed && (c.fate != gone || needsDriver(v)) {
			f.Severity = codes.Stuck
		}
		findings = append(findings, f)
	}
	return findings
}

func needsDriver(v *survey.Volume) bool {
	return v.Plugin == layout.CSIPlugin && (v.Point != nil || v.Staged != "")
}

func (c podCase) doubtfulLoops() []Finding {
	var findings []Finding
	for _, v := range c.pod.Volumes {
		if len(v.MayOwn) > 0 && !c.pod.Running() && c.fate != live {
			findings = append(findings, Finding{Code: codes.UntiedLoop, Severity: codes.Stuck, Path: v.Path, Detail: DescribeMayOwn(v), Advice: detachLoop})
		}
	}
	return findings
}

// withoutCause says what there is to say of a pod that has nothing in its way. starting says that it awaitsDaemon.
func (c podCase) withoutCause(passing, starting bool) []Finding {
	f := Finding{Severity: codes.Stuck, Path: c.pod.Path}
	hasVolumes := len(c.pod.Volumes)+len(c.pod.Maps) > 0
	switch listed := c.list.Pods[types.UID(c.pod.UID)]; {
	case !listed.DeletedAt.IsZero() && listed.Finalizers != "" && !hasVolumes && c.pod.Idle():
		f.Code, f.Severity = codes.WaitingForFinalizer, codes.Note
		f.Detail = "the node has finished with it, and it stays for its finalizer " + report.Quote(listed.Finalizers)
		f.Advice = wait("wait for the controller that owns the finalizer, or read its log")
	case c.tearingDown():
		f.Code, f.Severity, f.Detail = codes.WaitingForKubelet, codes.Note, "nothing is in the way; it is waiting for the kubelet"
		f.Advice = waitForRetry
	case passing && c.pod.HasRun && !starting:
		f.Code, f.Severity, f.Detail = codes.WaitingForKubelet, codes.Note, "its volumes are waiting for the kubelet to set them up or tear them down"
		f.Advice = waitForRetry
	case passing:
		f.Code, f.Severity, f.Detail = codes.Starting, codes.Note, "the pod is starting, and its volumes are not ready yet"
		f.Advice = wait("wait for it to start; if it does not, kubectl describe pod says why")
	case c.fate == overdue:
		// A pod that was deleted by force is no longer Terminating, and a caller may still list it.
		since := c.node.At.Sub(listed.DeletedAt).Round(time.Minute)
		f.Code, f.Detail = codes.StuckTerminating, "it was deleted "+since.String()+" ago, is still on the node"
		if f.Advice = restartKubelet; !c.pod.Idle() {
			f.Detail, f.Advice = f.Detail+", and still has processes", inspect("read the container runtime's log and the kubelet's, since the runtime has not stopped it")
		} else if c.node.Kubelet == "" {
			f.Detail += ", and no kubelet is running"
		} else {
			f.Detail += ", and nothing there says why"
		}
	case c.fate == gone && hasVolumes:
		f.Code, f.Detail, f.Advice = codes.OrphanedPod, "it is not in the pod list, and still has volumes", c.pruneAdvice()
	default:
		return nil
	}
	return []Finding{f}
}
