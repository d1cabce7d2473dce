package reconstruct

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/mounter"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/podprocs"
	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/internal/unmount"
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

// run is one call of Apply.
type run struct {
	// persistent is for a mount point of the layout, and ephemeral for the pod's own storage.
	persistent, ephemeral unmount.Options
	processes             recent[map[string][]Process]
	resurvey              recent[*survey]
}

func newRun(chosen planOptions, observer *report.Observer) *run {
	options := unmount.Options{DelegateFor: mounter.DelegateFor(chosen.mounter), Observer: observer}
	r := &run{persistent: options, ephemeral: options}
	r.ephemeral.Ephemeral = true
	return r
}

// recent keeps an answer about the whole node for ten times as long as it took to get.
// Asking before every step would make a plan's time grow with the square of its size.
type recent[T any] struct {
	value   T
	expires time.Time
}

func (r *recent[T]) get(ask func() (T, error)) (T, error) {
	began := time.Now()
	if began.Before(r.expires) {
		return r.value, nil
	}
	value, err := ask()
	if err == nil {
		r.value, r.expires = value, time.Now().Add(10*time.Since(began))
	}
	return value, err
}

func findProcesses() (map[string][]Process, error) {
	table, err := mounttable.Read()
	if err != nil {
		return nil, err
	}
	return podprocs.Find(table)
}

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
			return fmt.Errorf("the pod has processes now: %s", nameSome(running))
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

func nameSome[T fmt.Stringer](all []T) string {
	const named = 3
	var names []string
	for _, one := range all[:min(len(all), named)] {
		names = append(names, one.String())
	}
	if more := len(all) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	return strings.Join(names, ", ")
}

func withArea(path string, visit func(area) error) error {
	dir, err := at.OpenRoot(path)
	if absent(err) {
		return visit(area{Dir: at.Dir{Path: path}, missing: true})
	}
	if err != nil {
		return report.PathError("open", path, err)
	}
	defer dir.Close()
	return visit(area{Dir: dir})
}
