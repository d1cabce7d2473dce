package reconstruct

import (
	"context"
	"errors"
	"fmt"

	"github.com/unstick/unstick/internal/node/apply"
	"github.com/unstick/unstick/internal/node/plan"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
)

// Apply takes each pod's steps in order, and goes on with the next pod while one is slow. Each step checks its reason
// again before it acts. A failure holds back only the steps that depend on it, and all failures are returned.
// After an error or a crash, scan and plan again. What is in Kept is no error.
//
// A step that the caller has taken out of Steps does not run, and neither do the steps that depend on it. If Steps was
// changed in any other way, or the Plan was not made by a Node, Apply does nothing and returns an error.
// If the kubelet's own directories do not answer for 30 s, Apply stops.
func (p *Plan) Apply(ctx context.Context) error {
	chosen, err := p.chosen()
	if err != nil {
		return err
	}
	observer := report.NewObserver(p.options.observe)
	defer observer.Stop()
	return apply.Plan(ctx, engine.Default(), chosen, p.options.mounter, observer, func(index int, err error) {
		if p.options.observeStep != nil {
			p.options.observeStep(summarizeStep(chosen.Steps[index]), err)
		}
	})
}

// chosen returns the plan with the steps that the caller has left in it.
func (p *Plan) chosen() (*plan.Plan, error) {
	switch {
	case p != nil && p.err != nil:
		return nil, p.err
	case p == nil || p.plan == nil:
		return nil, errors.New("the plan was not made from a Scan in this process, and cannot be applied; scan and plan again")
	}
	wanted, rest := make([]bool, len(p.plan.Steps)), p.Steps
	for i, step := range p.plan.Steps {
		if len(rest) > 0 && rest[0].isSameChange(summarizeStep(step)) {
			wanted[i], rest = true, rest[1:]
		}
	}
	if len(rest) > 0 {
		return nil, fmt.Errorf("the step at %s was added, changed or moved, so nothing was done; steps may only be taken out of a plan", report.Quote(rest[0].Path))
	}
	return p.plan.Only(wanted), nil
}

func (s Step) isSameChange(other Step) bool {
	return s.Code == other.Code && s.Pod == other.Pod && s.Action == other.Action && s.Path == other.Path
}
