package diagnose

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

func wait(text string) Advice    { return Advice{Remedy: codes.Wait, Text: text} }
func inspect(text string) Advice { return Advice{Remedy: codes.Inspect, Text: text} }

var (
	waitForRetry = wait("wait for the kubelet, which tries again within about two minutes")
	stopHolder   = Advice{Remedy: codes.StopHolder, Text: "end the holder or have it let go, and the kubelet goes on by itself"}
	moveFiles    = Advice{Remedy: codes.MoveFiles, Text: "move these files, which are not in the volume, elsewhere, and the kubelet goes on by itself"}

	moveFilesOfRunningPod = Advice{
		Remedy: codes.MoveFiles,
		Text:   "do not delete the pod yet: it writes to the node's disk and not to its volume; move these files elsewhere first",
	}
	restartKubelet = Advice{Remedy: codes.RestartKubelet, Text: "restart the kubelet, which then takes up the pod's volumes again"}
	freeDisk       = inspect("end what still uses the disk, and do not detach it before; the next try at its teardown then finishes")
	detachLoop     = Advice{Remedy: codes.DetachLoop, Text: DetachByHand}
)

// DetachByHand says what to do about a loop device whose owner is not certain.
const DetachByHand = "detach it with losetup --detach, once no pod on this node uses the volume"

// DescribeCandidateLoops names the loop devices that have no known owner and could be this block volume's.
func DescribeCandidateLoops(v *survey.Volume) string {
	var devices []string
	for _, l := range v.MayOwn {
		devices = append(devices, l.Device)
	}
	return strings.Join(devices, " or ") + " has lost its file's path, and may be this volume's"
}

// DriverName names a CSI driver in a sentence.
func DriverName(name string) string {
	if name == "" {
		return "its CSI driver"
	}
	return "CSI driver " + report.Quote(name)
}

func restoreDriver(driver string) Advice {
	return Advice{
		Remedy: codes.RestoreDriver,
		Text: "bring the pod of " + DriverName(driver) + " back to this node; only if it is gone for good, " +
			"delete its pods with --force, and prune them with --bypass-driver",
	}
}

// cautionBeforeTeardowns returns the words that go before any advice that sets off teardowns, if a pod on this node would
// lose files in one. Otherwise it returns "". It does not advise releasing a running pod, since that is refused.
func (d *Diagnoser) cautionBeforeTeardowns() (caution string) {
	if slices.ContainsFunc(d.node.Pods, func(p *survey.Pod) bool { return p.Running() && MayLoseData(p) }) {
		caution = "do not delete a running pod that has files behind a mount; "
	}
	if slices.ContainsFunc(d.node.Pods, func(p *survey.Pod) bool { return !p.Running() && MayLoseData(p) }) {
		caution += "first release each stopped pod that has files behind a mount; then "
	}
	return caution
}

// withCaution puts caution before the advice, if following that makes the kubelet tear down other pods too.
func (a Advice) withCaution(caution string) Advice {
	if a.Remedy == codes.RestartKubelet || a.Remedy == codes.RestoreDriver || a.Remedy == codes.ReleaseStaged && !a.Safe {
		a.Text = caution + a.Text
	}
	return a
}

// advise returns advice that is to be applied to this pod.
func (c podContext) advise(remedy codes.Remedy, text string) Advice {
	return Advice{Remedy: remedy, Text: text, Pods: []types.UID{types.UID(c.pod.UID)}}
}

// HowToStopSafely says how to get rid of a running pod without the kubelet's deleting the files behind a mount in its
// volumes. ending says that the pod is already on its way out.
func HowToStopSafely(p *survey.Pod, ending bool) string {
	urgency := "do not delete it yet"
	if ending {
		urgency = "act now, since the pod is ending"
	} else if slices.ContainsFunc(p.Points, func(point *survey.Point) bool { return inRewrittenDir(point) && mayLoseDataAt(point) }) {
		urgency = "act now, since the kubelet's next update of the volume is enough"
	}
	return urgency + ": a stock kubelet would delete the files behind a mount in its volumes; " +
		"stop the kubelet, stop the pod with crictl stopp, and release it before the kubelet starts again"
}

// releaseAdvice is the advice for any obstacle that a release removes. It names what has to happen first, and is only
// marked safe if nothing has to.
func (c podContext) releaseAdvice() Advice {
	p, ended := c.pod, c.Ended(c.pod)
	cannotBeReleased := func(point *survey.Point) bool { return isKeptByHolders(point) && len(MountObstacles(point)) > 0 }
	coversOtherMounts := func(point *survey.Point) bool { return point.Role == layout.OnLayout && len(point.Inner) > 0 }
	switch {
	case p.Running() && MayLoseData(p):
		return c.advise(codes.StopThenRelease, HowToStopSafely(p, ended))
	case p.Running() && ended:
		return c.advise(codes.DeleteThenRelease, "wait for the pod's processes to end, and then release it")
	case p.Running(), !ended && c.status == statusLive && !MayLoseData(p):
		return c.advise(codes.DeleteThenRelease, "delete the pod, wait for its processes to end, and then release it")
	case !p.Idle() && len(AbortCandidates(p)) > 0:
		return c.advise(codes.ForceRelease, "release the pod with force, since its killed processes cannot end; this cuts off all who share the hung connection")
	case !p.Idle():
		return c.advise(codes.Release, "release the pod once its killed processes have ended")
	case slices.ContainsFunc(p.Points, coversOtherMounts):
		return c.advise(codes.Release, "unmount by hand what covers the kubelet's directories, and then release the pod")
	case slices.ContainsFunc(p.Points, cannotBeReleased):
		return c.advise(codes.Release, "end the holder or have it let go, and then release the pod")
	case !ended && MayLoseData(p):
		return c.advise(codes.Release, "do not delete it yet, if it still exists; release it first")
	case slices.ContainsFunc(p.Points, mayRecover):
		return c.advise(codes.Release, "release the pod once it is deleted, and "+ifServerIsLost)
	case !ended:
		return c.advise(codes.Release, "release the pod if it is deleted, and not just between restarts")
	}
	advice := c.advise(codes.Release, "release the pod, which has ended and has no processes")
	advice.Safe = true
	return advice
}

// volumeAdvice is the advice for a volume that lacks its mount, its device or its metadata.
func (c podContext) volumeAdvice(o Obstacle) Advice {
	const onceGone = "once it no longer exists, after kubectl delete --force if need be"
	alive := c.pod.Running() || c.status == statusLive
	holdsEmptyDirectories := o.volume != nil && o.volume.Content == survey.Directories && !o.volume.Metadata.Inline
	switch {
	case o.Code == codes.BadMetadata && alive && !c.status.isDeleted():
		return Advice{Remedy: codes.RestartKubelet, Text: "restart the kubelet before the pod is deleted, and it writes the file again"}
	case alive && c.status.isDeleted():
		return wait("wait for the deleted pod's processes to end, and scan again")
	case alive:
		return c.advise(codes.RecreatePod, "delete the pod, so that its successor has its volumes set up anew")
	case o.Code == codes.BadMetadata && needsDriverCall(o.volume):
		return c.advise(codes.BypassDriver, "prune the pod without its driver, which the kubelet cannot call, "+onceGone)
	case o.Code == codes.BadMetadata && c.status.isOverButListed():
		return c.advise(codes.Prune, "prune the pod "+onceGone)
	case holdsEmptyDirectories && c.status.isOverButListed():
		// The kubelet's rmdir of that mount point fails however often it restarts, and a release clears it.
		return c.releaseAdvice()
	case o.Code != codes.BadMetadata && c.status.isOverButListed():
		return restartKubelet
	}
	return c.pruneAdvice()
}

// pruneAdvice is the advice for a pod that has no processes, and is gone or may be.
func (c podContext) pruneAdvice() Advice {
	if c.status != statusGone {
		return c.advise(codes.Prune, "prune the pod if it no longer exists")
	}
	if slices.ContainsFunc(c.pod.Volumes, needsDriverCall) {
		return restartKubelet
	}
	if sign := c.SignOfLife(c.pod); sign != "" {
		return c.advise(codes.Prune, "prune the pod by its name if it no longer exists: "+sign)
	}
	advice := c.advise(codes.Prune, "prune the pod, which no longer exists")
	advice.Safe = c.listedPodRuns && c.pod.Idle() && !slices.ContainsFunc(c.pod.Points, mayRecover)
	return advice
}
