package decide

import (
	"errors"
	"slices"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// These rules choose the lazy removals, which take a mount even if it is in use. lazy.go has the proofs that they need.

// removeLazily evicts the whole mount point, if that is proven safe. Where it cannot be done, it tries to detach a busy
// mount.
func (s *situation) removeLazily() Step {
	eviction := s.proveEviction()
	switch {
	case eviction.needs.Op != "":
		return eviction.needs
	case eviction.holds():
		return s.evict()
	case errors.Is(s.Eviction, ErrFilesBeneath) && s.Ephemeral:
		return fail(ErrFilesBeneath)
	case errors.Is(s.Eviction, ErrFilesBeneath) && s.Beneath == nil:
		return Step{Op: ClearBeneath}
	}
	return s.detachRefused()
}

// detachRefused detaches one mount that the kernel has called busy, if it may go all the same and that harms no other path.
func (s *situation) detachRefused() Step {
	for _, m := range s.refused() {
		// A detach would take the mount's children too, unchecked. Done from beneath, it leaves the layers on top in place.
		fromBeneath := !s.OneLayer && s.isCovered(m)
		wouldTakeChildren := !fromBeneath && len(s.Point.Table.Children(m)) > 0
		if !s.Evict || s.Refusals[m.ID].By != Kernel || wouldTakeChildren {
			continue
		}
		if j := s.judgeUnmount(m); j.verdict == harmful || j.verdict == undecided {
			continue
		}
		switch taking := s.proveBusyMountMayGo(m); {
		case taking.needs.Op != "":
			return taking.needs
		case !taking.holds():
			continue
		}
		if step := s.awaitDaemon(m, true); step.Op != "" {
			return step
		}
		return Step{Op: Detach, Targets: []Target{{Mount: m, FromBeneath: fromBeneath, Direct: true}}}
	}
	return Step{}
}

// evict returns the eviction, once every FUSE daemon that loses its last mount is ready for that. The step names the disks
// that lose their last mount: only the kernel's release of such a device proves that nobody was using it.
func (s *situation) evict() Step {
	step := Step{Op: Evict}
	seen := map[mounttable.Device]bool{}
	for _, m := range s.Point.Mounts {
		if waiting := s.awaitDaemon(m, false); waiting.Op != "" {
			return waiting
		}
		if !s.isDisk(m) || seen[m.Device] {
			continue
		}
		if s.Elsewhere == nil {
			return Step{Op: ReadOtherTables}
		}
		seen[m.Device] = true
		if !s.hasOtherMount(m.Device) {
			step.Targets = append(step.Targets, Target{Mount: m})
		}
	}
	return step
}

// evictUsingRecentTable saves a volume with thousands of mount points from reading the table for each. An eviction does
// not propagate, so it is safe whatever has changed since the table was read. Any other step needs a new reading.
func (s *situation) evictUsingRecentTable() Step {
	isLastOfItsDisk := func(m *mounttable.Mount) bool {
		return s.isDisk(m) && !slices.ContainsFunc(s.Point.Table.Of(m.Device), func(other *mounttable.Mount) bool { return !dirfd.Within(other.Point, s.Volume) })
	}
	// Only a plain unmount takes the copies of a repeated layer off its source.
	if s.Point.Top() != nil && !slices.ContainsFunc(s.Point.Mounts, s.isRepeat) && !slices.ContainsFunc(s.Point.Mounts, isLastOfItsDisk) {
		if eviction := s.proveEviction(); eviction.needs.Op != "" {
			return eviction.needs
		} else if eviction.holds() {
			return Step{Op: Evict}
		}
	}
	return Step{Op: ReadTable}
}
