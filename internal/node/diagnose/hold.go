package diagnose

import (
	"slices"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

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

// askedFor reports whether the kubelet has tried to tear down a held volume, which it only does once the pod is over.
func askedFor(p *survey.Pod) bool {
	return !p.Running() && slices.ContainsFunc(p.Holds, func(h survey.Hold) bool { return h.Asked })
}

// weighHold calls a hold stuck once a running agent would long have let go.
func (c podCase) weighHold(h survey.Hold) (codes.Severity, Advice) {
	ended := c.fate >= overdue || c.fate == finished && !c.tearingDown()
	if ended && !c.pod.Running() || h.Asked && !c.recent(h.Changed) {
		return codes.Stuck, c.releaseAdvice()
	}
	return codes.Note, wait("wait for the agent to let go when the pod has ended; if the agent is gone, release the pod then")
}
