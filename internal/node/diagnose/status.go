package diagnose

import "github.com/unstick/unstick/internal/node/survey"

// podStatus is what the API server's pod list says of a pod that has a directory on the node.
type podStatus int

const (
	// statusUnknown means that there is no list, or that the pod's absence from it proves nothing.
	statusUnknown podStatus = iota
	statusLive
	// statusFinished is for a pod in the phase Succeeded or Failed that has not been deleted.
	statusFinished
	// statusJustDeleted and statusLongDeleted are for a pod whose deletion timestamp is less, or more, than settleTime ago.
	statusJustDeleted
	statusLongDeleted
	// statusGone means that a list which would have to name the pod lacks it.
	statusGone
)

// isOver reports whether the pod has finished, is being deleted or is gone.
func (s podStatus) isOver() bool { return s != statusUnknown && s != statusLive }

// isDeleted reports whether the pod is being deleted or is gone.
func (s podStatus) isDeleted() bool { return s.isOver() && s != statusFinished }

// isOverButListed reports whether the pod is over, and the API server still has it.
func (s podStatus) isOverButListed() bool { return s.isOver() && s != statusGone }

func (d *Diagnoser) statusOf(p *survey.Pod) podStatus {
	switch listed := d.listed(p); {
	case !listed.DeletedAt.IsZero() && d.isRecent(listed.DeletedAt):
		return statusJustDeleted
	case !listed.DeletedAt.IsZero():
		return statusLongDeleted
	case listed.Finished:
		return statusFinished
	case d.isListed(p):
		return statusLive
	case d.listErr != nil, !d.mayBeOrphan(p), d.MayBeInOtherNamespace(p):
		return statusUnknown
	}
	return statusGone
}

// Ended reports whether a pod is known to start no more containers. Either the list shows that, or the kubelet has
// begun to tear down its volumes.
func (d *Diagnoser) Ended(p *survey.Pod) bool {
	status := d.statusOf(p)
	return status.isOverButListed() || status == statusGone && d.SignOfLife(p) == "" || kubeletWaitsForHold(p)
}
