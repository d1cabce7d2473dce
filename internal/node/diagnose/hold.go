package diagnose

import (
	"slices"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// holdObstacles lists a pod's holds. A hold is a file with which the node agent keeps a stock kubelet from tearing down
// an ephemeral volume, and so from deleting through a mount in it.
func holdObstacles(p *survey.Pod) []Obstacle {
	var all []Obstacle
	for _, h := range p.Holds {
		detail := "the node agent holds volume " + report.Quote(h.Volume) + ", so that the kubelet's teardown deletes nothing through a mount in it"
		if h.Asked {
			detail = "the kubelet waits for the node agent to let go of volume " + report.Quote(h.Volume)
		}
		all = append(all, Obstacle{Code: codes.AgentHold, Path: h.Path, Detail: detail, hold: h})
	}
	return all
}

// kubeletWaitsForHold reports whether the kubelet has tried to tear down a volume that has a hold. It only tries once the
// pod is over.
func kubeletWaitsForHold(p *survey.Pod) bool {
	return !p.Running() && slices.ContainsFunc(p.Holds, func(h survey.Hold) bool { return h.Asked })
}

// assessHold calls a hold stuck if an agent that is running would have removed it long ago.
func (c podContext) assessHold(h survey.Hold) (codes.Severity, Advice) {
	endedLongAgo := c.status == statusLongDeleted || c.status == statusGone || c.status == statusFinished && !c.mayBeTearingDown()
	kubeletHasWaitedLong := h.Asked && !c.isRecent(h.Changed)
	if endedLongAgo && !c.pod.Running() || kubeletHasWaitedLong {
		return codes.Stuck, c.releaseAdvice()
	}
	return codes.Note, wait("wait for the agent to let go when the pod has ended; if the agent is gone, release the pod then")
}
