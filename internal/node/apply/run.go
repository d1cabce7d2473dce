// Package apply takes the steps of a plan. Each step checks its reason again before it acts,
// and a pod that is slow or fails holds up no other.
package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/unstick/unstick/internal/node/plan"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/report"
)

// headStart is how long one pod's steps have to themselves. A healthy pod needs far less, so pods go in order
// unless one is slow, and a slow one delays the next by no more than this.
const headStart = 2 * time.Second

var (
	errNotTried = errors.New("not tried, because an earlier step failed")
	errStopped  = errors.New("not tried, because the run was stopped")
)

// The kubelet's own directories can hang too, so each step runs where it can be abandoned.
const opStep deadline.Op = "apply.step"

// executor takes one step, having checked its reason again.
type executor interface {
	take(ctx context.Context, step plan.Step) error
	// reachRoot fails if the kubelet's own directories do not answer.
	reachRoot() error
}

type outcome struct {
	index int
	err   error
	// last marks the end of a batch, and is about no step.
	last bool
	// caught is a panic that ended the batch, as of the caller's mounter.
	caught *deadline.Panic
}

// run takes the steps. It tells observe of each in order, up to the last that was tried, and returns all failures.
func run(ctx context.Context, guard *deadline.Guard, steps []plan.Step, with executor, observe func(index int, err error)) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	outcomes := make(chan outcome)
	var failures report.Failures
	var caught *deadline.Panic
	results, told, running, tried := map[int]error{}, 0, 0, 0
	// await records outcomes until no batch is running, or until patience ends.
	await := func(patience <-chan struct{}, batch int) {
		for running > 0 {
			select {
			case <-patience:
				return
			case o := <-outcomes:
				if o.last {
					caught = cmp.Or(caught, o.caught)
					if running--; o.index == batch {
						return
					}
					continue
				}
				if results[o.index] = o.err; !errors.Is(o.err, errNotTried) {
					failures.Add(o.err)
				}
				tried = max(tried, o.index+1)
				for err, has := results[told]; has; err, has = results[told] {
					observe(told, err)
					told++
				}
			}
		}
	}
	const all = -1
	for start, end := 0, 0; start < len(steps) && ctx.Err() == nil; start = end {
		for end = start + 1; end < len(steps) && steps[end].Pod != nil && steps[end].Pod == steps[start].Pod; {
			end++
		}
		if steps[start].Pod == nil && start > 0 && (steps[start].Phase != steps[start-1].Phase || steps[start].Phase == plan.PhaseOthersMounts) {
			await(nil, all)
		}
		running++
		go func(batch []plan.Step, start int) {
			outcomes <- outcome{index: start, last: true, caught: deadline.Catch(func() { takeBatch(ctx, guard, stop, batch, start, with, outcomes) })}
		}(steps[:end], start)
		patience, cancel := guard.WithTimeout(context.Background(), headStart)
		await(patience.Done(), start)
		cancel()
	}
	await(nil, all)
	caught.Resume()
	for ; told < tried; told++ {
		err, has := results[told]
		if !has {
			err = errStopped
		}
		observe(told, err)
	}
	if left := len(steps) - len(results); left > 0 {
		failures.Add(fmt.Errorf("stopped with %d of %d steps left: %w", left, len(steps), context.Cause(ctx)))
	}
	return failures.Err()
}

// takeBatch takes the steps from start on, which are one pod's, or one of the node's.
func takeBatch(ctx context.Context, guard *deadline.Guard, stop context.CancelCauseFunc, steps []plan.Step, start int, with executor, outcomes chan<- outcome) {
	var failed *plan.Step
	abandoned := false
	for i := start; i < len(steps) && ctx.Err() == nil; i++ {
		step, err := steps[i], errNotTried
		if failed == nil || !abandoned && step.Phase == failed.Phase {
			abandoned, err = guard.Supervise(ctx, opStep, step.Path, deadline.Unmount, func(ctx context.Context) error { return with.take(ctx, step) })
			if err == nil {
				klog.FromContext(ctx).V(2).Info("Took a step", "code", step.Code, "path", step.Path)
			} else {
				failed = &step
			}
			if abandoned {
				err = report.PathError(step.Action, step.Path, err)
				stopIfRootHangs(ctx, guard, stop, with)
			}
		}
		outcomes <- outcome{index: i, err: err}
	}
}

// stopIfRootHangs spares the other pods a wait that would end as this one's did.
func stopIfRootHangs(ctx context.Context, guard *deadline.Guard, stop context.CancelCauseFunc, with executor) {
	if abandoned, err := guard.Supervise(ctx, opStep, "", deadline.Probe, func(context.Context) error { return with.reachRoot() }); abandoned {
		stop(fmt.Errorf("the kubelet's directory: %w", err))
	}
}
