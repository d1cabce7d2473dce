package reconstruct

import (
	"context"

	"github.com/unstick/unstick/internal/report"
)

// Apply takes each pod's steps in order, and goes on with the next pod while one is slow. Each step checks its reason
// again before it acts. A failure holds back only the steps that depend on it, and all failures are returned.
// After an error or a crash, scan and plan again. What is in Kept is no error.
// If the kubelet's own directories do not answer for 30 s, Apply stops.
func (p *Plan) Apply(ctx context.Context) error {
	if p.err != nil || p.plan == nil {
		return p.err
	}
	observer := report.NewObserver(p.options.observe)
	defer observer.Stop()
	return p.plan.Apply(ctx, p.options.mounter, observer, func(index int, err error) {
		if p.options.observeStep != nil {
			p.options.observeStep(publicStep(p.plan.Steps[index]), err)
		}
	})
}
