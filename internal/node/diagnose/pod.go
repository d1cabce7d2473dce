package diagnose

import (
	"slices"
	"time"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// podContext is one pod with its node and its status, which together decide whether its obstacles are problems.
type podContext struct {
	*Diagnoser
	pod    *survey.Pod
	status podStatus
}

func (d *Diagnoser) inContext(p *survey.Pod) podContext {
	return podContext{Diagnoser: d, pod: p, status: d.statusOf(p)}
}

// podFindings returns one pod's findings, starting with the one whose advice should be followed first.
func (d *Diagnoser) podFindings(p *survey.Pod) []Finding {
	c := d.inContext(p)
	var findings []Finding
	hasTransient, awaitsDaemon := false, false
	for _, o := range d.Obstacles(p) {
		if c.isTransient(o) {
			hasTransient, awaitsDaemon = true, awaitsDaemon || o.Code == codes.HungMount
			continue
		}
		severity, advice := c.assess(o)
		if severity == codes.Degraded && p.InGuard(o.Path) {
			continue // a guard impairs no pod that is alive, and the mount that it is for has a finding of its own
		}
		findings = append(findings, Finding{
			Code: o.Code, Severity: severity, Path: o.Path, Detail: o.Detail, Holders: o.Holders, Advice: advice,
			Failure: o.Failure, Persistent: o.Persistent,
		})
	}
	findings = slices.Concat(findings, c.missingDrivers(), c.untiedLoops(), c.impairedVolumes())
	if !slices.ContainsFunc(findings, Finding.isProblem) {
		findings = append(findings, c.findingsWithoutObstacle(hasTransient, awaitsDaemon)...)
	}
	for i := range findings {
		f := &findings[i]
		f.Pods = d.podRefs(p)
		if !f.isProblem() {
			continue
		}
		// Most advice leads to the kubelet's teardown, so a pod that would lose files in one has to be released first.
		if f.Code != codes.DriverMissing && f.Code != codes.FrozenDisk && MayLoseData(p) {
			f.Advice = c.releaseAdvice()
		} else {
			c.protectOthersData(f)
		}
	}
	sortFindings(findings)
	return findings
}

// mayBeSettingUp reports whether a pod has no processes because the kubelet may still be setting up its volumes.
func (c podContext) mayBeSettingUp() bool {
	podOrKubeletIsNew := c.isRecent(c.pod.Birth.Time) || c.isRecent(c.node.KubeletStarted)
	return c.pod.Idle() && (c.status == statusLive || c.status == statusUnknown && podOrKubeletIsNew)
}

// mayBeTearingDown reports whether the pod ended, or was released, so recently that the kubelet may not have finished its
// teardown.
func (c podContext) mayBeTearingDown() bool {
	justReleased := c.pod.Idle() && c.isRecent(c.pod.ReleasedAt)
	// The list does not say when a pod finished. It was lately if the pod is new, or has just lost a volume.
	justFinished := c.status == statusFinished && (c.isRecent(c.pod.Birth.Time) || c.isRecent(c.pod.EmptiedAt))
	return c.status == statusJustDeleted || justReleased || justFinished
}

// isTransient reports whether the obstacle is only a stage of the kubelet's setup or teardown, which will pass by itself.
func (c podContext) isTransient(o Obstacle) bool {
	kubeletAtWork := c.mayBeSettingUp() || c.mayBeTearingDown() && !c.pod.Running()
	switch o.Code {
	case codes.UnmountedVolume:
		return kubeletAtWork && o.volume.Point == nil
	case codes.BadMetadata:
		return kubeletAtWork && o.volume.Metadata.Missing && o.volume.Point == nil
	case codes.FilesInMountPoint:
		return kubeletAtWork && c.mayNeedNoMount(o.volume)
	case codes.BrokenBlockVolume:
		// The kubelet makes a pod's link to the device last, so it is not enough that the pod is new.
		return kubeletAtWork && (c.status == statusLive || c.mayBeTearingDown() || c.isRecent(c.node.KubeletStarted))
	case codes.HungMount:
		return c.awaitsDaemon(o.point)
	case codes.HeldMount:
		// The kubelet itself holds a volume while it writes the files or changes their owner.
		return kubeletAtWork && !slices.ContainsFunc(o.Holders, func(h report.Holder) bool { return !layout.IsKubelet(h.Name) })
	}
	return false
}

// awaitsDaemon reports whether a silent FUSE volume may only be waiting for a daemon that starts with the pod. Some
// drivers, such as GCS FUSE's, mount first and then hand the connection to a sidecar.
func (c podContext) awaitsDaemon(p *survey.Point) bool {
	isCSIVolume := slices.ContainsFunc(c.pod.Volumes, func(v *survey.Volume) bool { return v.Point == p && v.Plugin == layout.CSIPlugin })
	isBeingKilled := !c.pod.Idle() && !c.pod.Running()
	if !isCSIVolume || !p.SilentFUSE() || isBeingKilled {
		return false
	}
	// A sandbox or an init container runs before the sidecar does, so a new pod that has run may still be starting.
	isNew := c.isRecent(c.pod.Birth.Time)
	switch c.status {
	case statusLive:
		return !c.pod.HasRun || isNew && c.listed(c.pod).Pending
	case statusUnknown:
		// Without the pod's phase, the only sign of that is a mount whose daemon has never answered.
		return isNew && (!c.pod.HasRun || c.pod.Running() && p.NeverAnswered)
	}
	return false
}

// impairedVolumes reports the persistent volumes that are read-only or slow. Neither blocks a teardown.
func (c podContext) impairedVolumes() (findings []Finding) {
	for _, point := range c.pod.Points {
		f := Finding{Path: point.Path, Persistent: true}
		switch {
		case point.Role != layout.OnPersistent, c.status.isOver():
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

// assess says how much an obstacle matters, and what to do about it.
func (c podContext) assess(o Obstacle) (codes.Severity, Advice) {
	// The same obstacle impairs a pod that is alive, and blocks one that should go.
	severity := codes.Stuck
	listedAsAlive := c.status == statusLive && !kubeletWaitsForHold(c.pod)
	if listedAsAlive || c.pod.Running() && c.status != statusLongDeleted {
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
		if severity == codes.Degraded && isRemountedByDriver(o.point) {
			return codes.Note, wait("leave it, since a driver recovers a volume that way; if the pod stays after its deletion, scan again")
		}
	case codes.AgentHold:
		return c.assessHold(o.hold)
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
func (c podContext) missingDrivers() []Finding {
	idleForNoReason := c.pod.Idle() && c.status != statusJustDeleted && !c.mayBeSettingUp()
	needed := c.status == statusLongDeleted || c.status == statusGone || c.node.HasRegistry && idleForNoReason
	// Where the registration sockets cannot be seen, every driver seems to be missing.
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
		// An orphan's volume that is neither mounted nor staged can be pruned without its driver.
		if needed && (c.status != statusGone || needsDriverCall(v)) {
			f.Severity = codes.Stuck
		}
		findings = append(findings, f)
	}
	return findings
}

// needsDriverCall reports whether a volume is still mounted or staged by a CSI driver, which must be called to undo that.
func needsDriverCall(v *survey.Volume) bool {
	return v.Plugin == layout.CSIPlugin && (v.Point != nil || v.Staged != "")
}

// untiedLoops reports the loop devices of unknown owner that may belong to a block volume of a pod that has stopped.
func (c podContext) untiedLoops() []Finding {
	var findings []Finding
	for _, v := range c.pod.Volumes {
		if len(v.MayOwn) > 0 && !c.pod.Running() && c.status != statusLive {
			findings = append(findings, Finding{Code: codes.UntiedLoop, Severity: codes.Stuck, Path: v.Path, Detail: DescribeCandidateLoops(v), Advice: detachLoop})
		}
	}
	return findings
}

// findingsWithoutObstacle explains why a pod that has no problem is still starting or still on the node, if it is.
// hasTransient says that the pod has an obstacle that will pass, and awaitsDaemon that this is a silent FUSE volume.
func (c podContext) findingsWithoutObstacle(hasTransient, awaitsDaemon bool) []Finding {
	f := Finding{Severity: codes.Stuck, Path: c.pod.Path}
	hasVolumes := len(c.pod.Volumes)+len(c.pod.Maps) > 0
	switch listed := c.listed(c.pod); {
	case !listed.DeletedAt.IsZero() && listed.Finalizers != "" && !hasVolumes && c.pod.Idle():
		f.Code, f.Severity = codes.WaitingForFinalizer, codes.Note
		f.Detail = "the node has finished with it, and it stays for its finalizer " + report.Quote(listed.Finalizers)
		f.Advice = wait("wait for the controller that owns the finalizer, or read its log")
	case c.mayBeTearingDown():
		f.Code, f.Severity, f.Detail = codes.WaitingForKubelet, codes.Note, "nothing is in the way; it is waiting for the kubelet"
		f.Advice = waitForRetry
	case hasTransient && c.pod.HasRun && !awaitsDaemon:
		f.Code, f.Severity, f.Detail = codes.WaitingForKubelet, codes.Note, "its volumes are waiting for the kubelet to set them up or tear them down"
		f.Advice = waitForRetry
	case hasTransient:
		f.Code, f.Severity, f.Detail = codes.Starting, codes.Note, "the pod is starting, and its volumes are not ready yet"
		f.Advice = wait("wait for it to start; if it does not, kubectl describe pod says why")
	case c.status == statusLongDeleted:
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
	case c.status == statusGone && hasVolumes:
		f.Code, f.Detail, f.Advice = codes.OrphanedPod, "it is not in the pod list, and still has volumes", c.pruneAdvice()
	default:
		return nil
	}
	return []Finding{f}
}
