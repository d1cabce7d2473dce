package reconstruct

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/report"
)

// phase orders one pod's steps. After a failure, those of later phases are not tried.
type phase int

type task struct {
	Step
	phase phase
	run   func(context.Context, *run) error
}

// The kubelet's own directories can hang too, so each step runs where Apply can abandon it.
var steps deadline.Supervisor

var errNotTried = errors.New("not tried, because an earlier step failed")

// Apply takes the steps in order. Each checks its reason again before it acts. A failure holds back only the steps
// that depend on it, and all failures are returned. After an error or a crash, scan and plan again.
// What is in Kept is no error. If the kubelet's own directories do not answer for 30 s, Apply stops.
func (p *Plan) Apply(ctx context.Context) error {
	if p.err != nil {
		return p.err
	}
	observer := report.NewObserver(p.options.observe)
	defer observer.Stop()
	r := newRun(p.options, observer)
	var failures report.Failures
	failedIn := map[types.UID]phase{}
	// An abandoned step still has the run, and the later ones would block as it did.
	abandoned := false
	for i, t := range p.tasks {
		if ctx.Err() != nil {
			failures.Add(fmt.Errorf("stopped with %d of %d steps left: %w", len(p.tasks)-i, len(p.tasks), context.Cause(ctx)))
			return failures.Err()
		}
		err := errNotTried
		if failed, has := failedIn[t.Pod]; !abandoned && (!has || t.phase == failed) {
			if abandoned, err = t.take(ctx, r); err != nil {
				failures.Add(err)
				failedIn[t.Pod] = t.phase
			}
		}
		if p.options.observeStep != nil {
			p.options.observeStep(t.Step, err)
		}
	}
	return failures.Err()
}

func (t task) take(ctx context.Context, r *run) (abandoned bool, err error) {
	abandoned, err = steps.Do(ctx, t.Path, deadline.Unmount, func(ctx context.Context) error { return t.run(ctx, r) })
	switch {
	case abandoned:
		return true, report.PathError(t.Action, t.Path, err)
	case err == nil:
		klog.FromContext(ctx).V(2).Info("Took a step", "podUID", t.Pod, "action", t.Action, "path", t.Path)
	}
	return false, err
}
