package reconstruct

import (
	"context"
	"errors"
	"fmt"

	"github.com/unstick/unstick/internal/report"
)

// The phases of a pod's steps.
const (
	aborting phase = iota
	awaiting
	// binds is for what is bound from a volume: subPaths and map files.
	binds
	volumes
	directory
)

// The values of Step.Action.
const (
	actAbort   = "abort"
	actAwait   = "await"
	actDetach  = "detach"
	actUnmount = "unmount"
	actRemove  = "remove"
	actDelete  = "delete"
)

// podPlanner adds one pod's steps to a plan.
type podPlanner struct {
	*survey
	plan *Plan
	pod  *pod
}

func (p *Plan) add(step Step, phase phase, do func(context.Context, *run) error) {
	p.Steps, p.tasks = append(p.Steps, step), append(p.tasks, task{Step: step, phase: phase, run: do})
}

func (p *Plan) keep(path, reason string) { p.Kept = append(p.Kept, Kept{Path: path, Reason: reason}) }

func (p *Plan) spare(path, reason string) {
	p.Spared = append(p.Spared, Kept{Path: path, Reason: reason})
}

// add adds a step that is only taken while the pod is still the idle one that was scanned.
func (pp podPlanner) add(phase phase, action, path, reason string, do func(context.Context, *run) error) {
	pp.plan.add(Step{Pod: pp.pod.UID, Action: action, Path: path, Reason: reason}, phase, func(ctx context.Context, r *run) error {
		if err := pp.checkUnchanged(r); err != nil {
			return report.PathError(action, path, err)
		}
		return do(ctx, r)
	})
}

func (pp podPlanner) checkUnchanged(r *run) error {
	if !pp.partial {
		processes, err := r.processes.get(findProcesses)
		if err != nil {
			return err
		}
		if running := processes[string(pp.pod.UID)]; len(running) > 0 {
			return fmt.Errorf("the pod has processes now: %s", report.NameSome(running))
		}
	}
	return withArea(pp.podsDir.Path, func(pods area) error {
		now, err := pods.birthOf(pp.pod.Path)
		if err == nil && now.identity != pp.pod.birth.identity && (!pp.pod.hasDir || !pp.pod.birth.time.IsZero()) {
			return errors.New("the pod's directory has been made anew since the scan")
		}
		return nil // if it is gone or covered, the step finds that out for itself
	})
}
