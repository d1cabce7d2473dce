package plan

import (
	"slices"
	"time"

	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/reconstruct/codes"
)

// unstageUnused plans to remove, or says why it leaves, each staged volume whose pods are all in gone. A volume that had
// no pod to begin with is only considered if includeUnused is set. One that was staged after madeBefore stays.
func (p *Plan) unstageUnused(gone map[*survey.Pod]bool, includeUnused bool, madeBefore time.Time) {
	if p.Node.Partial {
		return // other pods may use them
	}
	for _, st := range p.Node.Staged {
		switch {
		case stillUsed(st, gone), len(st.Pods) == 0 && !includeUnused:
		case !p.BypassDriver:
			p.spare(codes.NeedsDriver, st.Path, "no pod uses this staged volume, and it is not taken behind its driver's back")
		case st.Birth.Time.After(madeBefore):
			// The kubelet stages a volume before it makes the pod's directory for it.
			p.spare(codes.TooYoung, st.Path, "it was staged too recently, perhaps for a pod that is starting; try again later, with a new list")
		case len(st.Pods) == 0 && p.Node.Registered[st.Metadata.Driver]:
			// A volume looks like this while a pod's NodePublishVolume keeps failing. The kubelet would not stage it again.
			p.spare(codes.NeedsDriver, st.Path, diagnose.DriverName(st.Metadata.Driver)+" is running, and may have staged it for a pod that has not started")
		case p.keepStagedIfUnderRoot(st):
		default:
			p.unstage(st)
		}
	}
}

func stillUsed(st *survey.Staged, gone map[*survey.Pod]bool) bool {
	return slices.ContainsFunc(st.Pods, func(pod *survey.Pod) bool { return !gone[pod] })
}

func (p *Plan) unstage(st *survey.Staged) {
	step := Step{Code: codes.RemoveStagedVolume, Phase: PhaseStaging, Action: ActionUnmount, Path: st.Path, Reason: "a staged volume that no pod uses", Staged: st}
	if st.Point() == nil {
		step.Action = ActionRemove
	}
	if st.Point() == nil && st.HoldsFiles {
		p.keep(codes.HoldsFiles, st.Path, diagnose.WhyOccupied(survey.Target{Content: survey.Files}))
		return
	}
	p.Steps = append(p.Steps, step)
}
