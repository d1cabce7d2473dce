package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/unstick/unstick/internal/holders"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// explain ends a removal for which no rule has a step. It scans for holders only to name them.
func (s *situation) explain() Step {
	obstacle, refused := s.proveEviction(), s.refused()
	switch {
	case !obstacle.isBusy && len(refused) == 0:
		return fail(fmt.Errorf("%w; it cannot be evicted: %s", s.whyNoUnmount(), obstacle.doubt.Error()))
	case s.Holders == nil:
		return s.scan()
	case obstacle.isBusy:
		return fail(s.busy(obstacle.mount, s.Holders.Holds))
	}
	m := cmp.Or(obstacle.mount, refused[0])
	switch refusal := s.Refusals[m.ID]; {
	case refusal.By == Mounter && len(s.Holders.Holds) == 0:
		return fail(refusal.Err)
	case s.OneLayer:
		return fail(s.busy(m, s.Holders.Holds))
	}
	return fail(fmt.Errorf("%w; it cannot be evicted: %s", s.busy(m, s.Holders.Holds), obstacle.doubt.Error()))
}

// busy names those of the holders that keep m in use: its own, or failing that any that hold the mount point.
func (s *situation) busy(m *mounttable.Mount, holds []holders.Hold) error {
	var own []holders.Hold
	for _, hold := range holds {
		if hold.Mount.Device == m.Device {
			own = append(own, hold)
		}
	}
	if len(own) > 0 {
		holds = own
	}
	busy := &report.BusyError{Path: s.Path, What: m.String(), Holders: holders.Holders(holds)}
	if result, _ := s.healthOf(m); len(holds) == 0 && result.Health == report.Hung && s.Holders != nil {
		busy.Holders = slices.Clone(s.Holders.Writers)
	}
	if s.OneLayer {
		for _, child := range s.Point.Table.Children(m) {
			busy.Holders = append(busy.Holders, report.Holder{Name: child.Point, Use: "mount"})
		}
	}
	if result, _ := s.healthOf(m); result.Silent >= time.Second && result.Silent < Silence && s.Evict {
		return fmt.Errorf("%w; its server has answered nothing for %v, and after %v another call takes the mount",
			busy, result.Silent.Truncate(time.Second), Silence)
	}
	return busy
}

// whyNoUnmount says why no plain unmount is left.
func (s *situation) whyNoUnmount() error {
	for _, m := range s.leaves() {
		_, _, harm := s.judgeUnmount(m)
		switch silent := s.silentOnTheWayTo(m); {
		case harm != nil:
			return harm
		case s.Refusals[m.ID].By == Kernel:
			return s.busy(m, nil)
		case s.isRefused(m):
			return fmt.Errorf("unmount %s: %w", report.Quote(m.Point), s.Refusals[m.ID].Err)
		case silent != nil:
			result, _ := s.healthOf(silent)
			return fmt.Errorf("%s cannot be reached through %s (%s)", report.Quote(m.Point), silent, cmp.Or(result.Health, report.Unknown))
		}
	}
	hidden := s.Point.Mounts[len(s.Point.Mounts)-1]
	return fmt.Errorf("%s at %s is hidden under another mount", hidden, report.Quote(hidden.Point))
}
