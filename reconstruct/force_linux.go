package reconstruct

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/health"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/internal/unmount"
)

// freeProcesses refuses a pod with processes, unless they are killed and force may abort what they are stuck in.
func (pp podPlanner) freeProcesses() error {
	p := pp.pod
	stuck := len(p.Processes) > 0
	var hung []*site
	for _, s := range p.sites {
		if s.health.Health == report.Hung && s.top().HasServer() && s.handle() == s && (stuck || len(s.holders) > 0) &&
			!slices.ContainsFunc(hung, func(other *site) bool { return other.top().Device == s.top().Device }) {
			hung = append(hung, s)
		}
	}
	switch {
	case !p.allKilled():
		return fmt.Errorf("pod %s has processes: %s; delete the pod, and wait for them to end", p.label(), report.NameSome(p.Processes))
	case stuck && len(hung) == 0:
		return fmt.Errorf("pod %s has killed processes that have not ended, and no hung mount to abort: %s", p.label(), report.NameSome(p.Processes))
	case stuck && !pp.plan.options.force:
		return fmt.Errorf("pod %s has %w: %s, at %s", p.label(), ErrNeedsForce, report.NameSome(p.Processes), report.Quote(hung[0].path))
	case !pp.plan.options.force:
		return nil
	}
	for _, s := range hung {
		step := Step{Pod: p.UID, Action: actAbort, Path: s.path, Reason: "the hung connection of " + s.top().String(), Shared: pp.sharers(s)}
		pp.plan.add(step, aborting, func(ctx context.Context, r *run) error {
			return pp.withEntry(s.path, func(e at.Entry) error { return report.PathError(actAbort, s.path, pp.abort(ctx, r, s, e)) })
		})
	}
	if stuck {
		step := Step{Pod: p.UID, Action: actAwait, Path: p.Path, Reason: "the end of " + report.NameSome(p.Processes)}
		pp.plan.add(step, awaiting, pp.awaitProcesses)
	}
	return nil
}

// sharers returns the mount points outside the pod that have the same connection.
func (pp podPlanner) sharers(s *site) []string {
	var points []string
	own, _ := pp.table.PlaceUnder(s.first())
	for i := range pp.table.Mounts {
		m := &pp.table.Mounts[i]
		if place, _ := pp.table.PlaceUnder(m); m.Device == s.top().Device && place != own && !at.Within(m.Point, pp.pod.Path) {
			points = append(points, m.Point)
		}
	}
	slices.Sort(points)
	return slices.Compact(points)
}

func (pp podPlanner) abort(ctx context.Context, r *run, s *site, e at.Entry) error {
	processes, err := findProcesses()
	if err != nil {
		return err
	}
	if now := (pod{Pod: Pod{Processes: processes[string(pp.pod.UID)]}}); !now.allKilled() {
		return fmt.Errorf("the pod has processes now: %s", report.NameSome(now.Processes))
	}
	top := s.top()
	if now, err := mounttable.Of(e.Dir, e.Name); absent(err) || err == nil && now.ID == e.DirMount {
		return nil
	} else if err != nil || !now.Shows(top) {
		return errChanged
	}
	if health.ProbePath(ctx, e.Path, top, deadline.Probe).Health != report.Hung || ctx.Err() != nil {
		return context.Cause(ctx) // it no longer holds anybody up
	}
	if err := unmount.Abort(e, top.ID); err != nil {
		return err
	}
	r.persistent.Observer.Tell(report.Event{Kind: report.Aborted, Path: s.path, FSType: top.Type})
	return nil
}

const exitPatience = 10 * time.Second

func (pp podPlanner) awaitProcesses(ctx context.Context, r *run) error {
	r.processes.expires = time.Time{}
	for backoff := (deadline.Backoff{}); ; {
		processes, err := findProcesses()
		left := processes[string(pp.pod.UID)]
		if err != nil || len(left) == 0 {
			return err
		}
		if !backoff.Wait(ctx, exitPatience) {
			return fmt.Errorf("pod %s still has processes: %s", pp.pod.label(), report.NameSome(left))
		}
	}
}
