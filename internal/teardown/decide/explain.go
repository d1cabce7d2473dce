package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// explain ends a removal for which no rule has a step, with an error that says why. If a mount is busy it first asks for a
// scan, so that the error can name the holders.
func (s *situation) explain() Step {
	obstacle, refused := s.proveEviction(), s.refused()
	switch {
	case !obstacle.isBusy && len(refused) == 0:
		return fail(fmt.Errorf("%w; it cannot be evicted: %s", s.whyNoUnmount(), obstacle.doubt.Error()))
	case s.Holders == nil:
		return s.scanForHolders()
	case obstacle.isBusy:
		return fail(s.busyError(obstacle.mount, s.Holders.Holds))
	}
	m := cmp.Or(obstacle.mount, refused[0])
	switch refusal := s.Refusals[m.ID]; {
	case refusal.By == Mounter && len(s.Holders.Holds) == 0:
		return fail(refusal.Err)
	case s.OneLayer:
		return fail(s.busyError(m, s.Holders.Holds))
	}
	return fail(fmt.Errorf("%w; it cannot be evicted: %s", s.busyError(m, s.Holders.Holds), obstacle.doubt.Error()))
}

// busyError says that m is in use. It names the holders of m's file system or, if there are none, all that hold the mount
// point.
func (s *situation) busyError(m *mounttable.Mount, holds []holders.Hold) error {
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
	if len(holds) == 0 && m.HasServer() && s.Holders != nil {
		busy.Holders = slices.Clone(s.Holders.Suspects)
	}
	if s.OneLayer {
		busy.Holders = append(busy.Holders, s.busyWithChildren(m).Holders...)
	}
	switch result, _ := s.healthOf(m); {
	case result.IsFailing() && m.HasServer():
		return fmt.Errorf("%w; its server is alive, and answers: %s", busy, result.Cause.Error())
	case result.Silent < time.Second || !m.HasServer():
		return busy
	case len(busy.Holders) > 0 || s.Holders != nil && s.Holders.Incomplete != nil:
		return fmt.Errorf("%w; its server has answered nothing for %v, and only force takes a mount that may have a holder",
			busy, result.Silent.Truncate(time.Second))
	default:
		return fmt.Errorf("%w; its server has answered nothing for %v; call again later", busy, result.Silent.Truncate(time.Second))
	}
}

// busyWithChildren says that m is busy because of the mounts inside it, which is also where stock fails.
func (s *situation) busyWithChildren(m *mounttable.Mount) *report.BusyError {
	busy := &report.BusyError{Path: s.Path, What: m.String()}
	for _, child := range s.Point.Table.Children(m) {
		busy.Holders = append(busy.Holders, report.Holder{Name: child.Point, Use: "mount"})
	}
	return busy
}

// whyNoUnmount says why no plain unmount is left.
func (s *situation) whyNoUnmount() error {
	for _, m := range s.leaves() {
		harm := s.judgeUnmount(m).harm
		switch blocker := s.blockerOnPathTo(m); {
		case harm != nil && m != s.Point.Top():
			return fmt.Errorf("%w; %w", s.busyWithChildren(s.Point.Table.Parent(m)), harm)
		case harm != nil:
			return harm
		case s.Refusals[m.ID].By == Kernel:
			return s.busyError(m, nil)
		case s.isRefused(m):
			return fmt.Errorf("unmount %s: %w", report.Quote(m.Point), s.Refusals[m.ID].Err)
		case blocker != nil:
			result, _ := s.healthOf(blocker)
			return fmt.Errorf("%s cannot be reached through %s (%s)", report.Quote(m.Point), blocker, cmp.Or(result.Health, report.Unknown))
		}
	}
	hidden := s.Point.Mounts[len(s.Point.Mounts)-1]
	return fmt.Errorf("%s at %s is hidden under another mount", hidden, report.Quote(hidden.Point))
}
