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

// DescribeMayOwn names the loop devices that could be a block volume's.
func DescribeMayOwn(v *survey.Volume) string {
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

// dataCaution says what has to come before any teardown on this node, or returns "". Only an idle pod can be released.
func (j *Judge) dataCaution() (caution string) {
	if slices.ContainsFunc(j.node.Pods, func(p *survey.Pod) bool { return p.Running() && MayLoseData(p) }) {
		caution = "do not delete a running pod that has files behind a mount; "
	}
	if slices.ContainsFunc(j.node.Pods, func(p *survey.Pod) bool { return !p.Running() && MayLoseData(p) }) {
		caution += "first release each stopped pod that has files behind a mount; then "
	}
	return caution
}

// after holds back advice that sets off teardowns in pods other than the one that it is about.
func (a Advice) after(caution string) Advice {
	if a.Remedy == codes.RestartKubelet || a.Remedy == codes.RestoreDriver || a.Remedy == codes.ReleaseStaged && !a.Safe {
		a.Text = caution + a.Text
	}
	return a
}

func (c podCase) advise(remedy codes.Remedy, text string) Advice {
	return Advice{Remedy: remedy, Text: text, Pods: []types.UID{types.UID(c.pod.UID)}}
}

// SafeWay says how to get rid of a running pod that MayLoseData.
func SafeWay(p *survey.Pod, ending bool) string {
	urgency := "do not delete it yet"
	if ending {
		urgency = "act now, since the pod is ending"
	} else if slices.ContainsFunc(p.Points, func(point *survey.Point) bool { return inRewrittenDir(point) && mayLoseData(point) }) {
		urgency = "act now, since the kubelet's next update of the volume is enough"
	}
	return urgency + ": a stock kubelet would delete the files behind a mount in its volumes; " +
		"stop the kubelet, stop the pod with crictl stopp, and release it before the kubelet starts again"
}

// releaseAdvice is for all that a release takes away.
func (c podCase) releaseAdvice() Advice {
	p, ended := c.pod, c.Ended(c.pod)
	blocked := func(point *survey.Point) bool { return heldFast(point) && len(Faults(point)) > 0 }
	switch {
	case p.Running() && MayLoseData(p):
		return c.advise(codes.StopThenRelease, SafeWay(p, ended))
	case p.Running() && ended:
		return c.advise(codes.DeleteThenRelease, "wait for the pod's processes to end, and then release it")
	case p.Running(), !ended && c.fate == live && !MayLoseData(p):
		return c.advise(codes.DeleteThenRelease, "delete the pod, wait for its processes to end, and then release it")
	case !p.Idle() && len(AbortCandidates(p)) > 0:
		return c.advise(codes.ForceRelease, "release the pod with force, since its killed processes cannot end; this cuts off all who share the hung connection")
	case !p.Idle():
		return c.advise(codes.Release, "release the pod once its killed processes have ended")
	case slices.ContainsFunc(p.Points, func(point *survey.Point) bool { return point.Role == layout.OnLayout && len(point.Inner) > 0 }):
		return c.advise(codes.Release, "unmount by hand what covers the kubelet's directories, and then release the pod")
	case slices.ContainsFunc(p.Points, blocked):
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

// volumeAdvice is for a volume that lacks its mount, its device or its metadata.
func (c podCase) volumeAdvice(o Obstacle) Advice {
	const onceGone = "once it no longer exists, after kubectl delete --force if need be"
	alive := c.pod.Running() || c.fate == live
	switch {
	case o.Code == codes.BadMetadata && alive && c.fate <= finished:
		return Advice{Remedy: codes.RestartKubelet, Text: "restart the kubelet before the pod is deleted, and it writes the file again"}
	case alive && c.fate > finished:
		return wait("wait for the deleted pod's processes to end, and scan again")
	case alive:
		return c.advise(codes.RecreatePod, "delete the pod, so that its successor has its volumes set up anew")
	case o.Code == codes.BadMetadata && needsDriver(o.volume):
		return c.advise(codes.BypassDriver, "prune the pod without its driver, which the kubelet cannot call, "+onceGone)
	case o.Code == codes.BadMetadata && c.fate > live && c.fate != gone:
		return c.advise(codes.Prune, "prune the pod "+onceGone)
	case o.volume != nil && o.volume.Content == survey.Directories && !o.volume.Metadata.Inline && c.fate > live && c.fate != gone:
		return c.releaseAdvice() // the kubelet's rmdir fails there, however often it restarts
	case o.Code != codes.BadMetadata && c.fate > live && c.fate != gone:
		return restartKubelet
	}
	return c.pruneAdvice()
}

func (c podCase) pruneAdvice() Advice {
	if c.fate != gone {
		return c.advise(codes.Prune, "prune the pod if it no longer exists")
	}
	if slices.ContainsFunc(c.pod.Volumes, needsDriver) {
		return restartKubelet
	}
	if sign := c.SignOfLife(c.pod); sign != "" {
		return c.advise(codes.Prune, "prune the pod by its name if it no longer exists: "+sign)
	}
	advice := c.advise(codes.Prune, "prune the pod, which no longer exists")
	advice.Safe = c.vouched && c.pod.Idle() && !slices.ContainsFunc(c.pod.Points, mayRecover)
	return advice
}
