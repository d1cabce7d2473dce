package decide

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Next returns the step of the first rule that has one.
func Next(policy Policy, facts Facts) Step {
	s := &situation{Policy: policy, Facts: facts}
	for _, rule := range rules {
		if step := rule(s); step.Op != "" {
			return step
		}
	}
	return s.explain()
}

// The healthy case ends at the third rule, and reads no table.
var rules = []func(*situation) Step{
	(*situation).look,
	(*situation).removeBareEntry,
	(*situation).unmountSoleLayer,
	(*situation).readTable,
	(*situation).leaveLinkedTreeWhole,
	(*situation).unmountLayerFromItsSource,
	(*situation).leaveHeldDiskWhole,
	(*situation).leaveHeldServerWhole,
	(*situation).unmountLeaves,
	(*situation).unmountFromBeneath,
	(*situation).unmountWithOriginInSight,
	(*situation).waitOutAFork,
	(*situation).removeLazily,
	(*situation).listen,
	(*situation).waitForHolders,
	(*situation).unmountAsStock,
}

const (
	// A mount is busy for a moment after a close, if its holder has forked.
	forkPatience = 20 * time.Millisecond
	// It is busy for longer while a container ends. A single unmount, like umount(8), does not wait that long.
	busyPatience     = time.Second
	oneLayerPatience = 100 * time.Millisecond
	// Unmounting from beneath takes time in proportion to the square of the layers.
	deepestStack = 64
)

func (s *situation) look() Step {
	switch {
	case s.OneLayer && s.Removed > 0, s.Linked && s.Entry == Bare, s.Rmdir == Gone:
		return Step{Op: Done}
	case s.Entry == Unseen:
		return Step{Op: Look}
	case s.OneLayer && s.Entry == Bare:
		return fail(ErrNotMounted)
	}
	return Step{}
}

func (s *situation) removeBareEntry() Step {
	switch {
	case s.Entry == Mounted, s.OneLayer, s.Linked, s.Rmdir == HasMounts:
		return Step{}
	case s.Rmdir == Untried:
		return Step{Op: Rmdir}
	case s.Ephemeral:
		return fail(report.ErrNotEmpty)
	case s.Beneath != nil:
		return fail(s.Beneath)
	case s.Point == nil:
		return Step{Op: ReadTable}
	case s.Point.Table == nil:
		return fail(report.ErrNotEmpty)
	case s.IsVolume || s.Removed > 0:
		return Step{Op: ClearBeneath}
	}
	// In a directory that is not known to be one volume's mount point, the mounts are likely other volumes.
	if inside := s.Point.Table.Beneath(s.Point.Place); len(inside) > 0 {
		return fail(fmt.Errorf("%w: it is no mount point itself, and %s is mounted at %s", syscall.ENOTEMPTY, inside[0], report.Quote(inside[0].Point)))
	}
	return fail(report.ErrNotEmpty)
}

// unmountSoleLayer needs no table: the lowest layer sits on our own directory entry, so its unmount reaches
// only other views of that entry.
func (s *situation) unmountSoleLayer() Step {
	if s.Top == nil || !s.Sole && !s.OneLayer || s.isRefused(s.Top) || s.Point != nil && s.Point.Top() == nil {
		return Step{}
	}
	return s.unmount(Target{Mount: s.Top})
}

func (s *situation) readTable() Step {
	switch {
	case s.Point == nil:
		return Step{Op: ReadTable}
	case s.Recalled:
		return s.evictOnRecalledFacts()
	case len(s.Point.Mounts) > 0 && (!s.OneLayer || s.Point.Top() != nil):
		return Step{}
	case s.isPatient(busyPatience):
		return s.wait() // another caller may be at work on it
	}
	return fail(errUnlisted)
}

// evictOnRecalledFacts spares a volume with thousands of mount points a read of the table for each. An eviction
// reaches nobody else, whatever has changed since. Any other step needs the table as it is now.
func (s *situation) evictOnRecalledFacts() Step {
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

// unmountLayerFromItsSource comes before the rules that leave a volume whole. Stock takes such a layer whatever
// keeps the rest, and the source's other users suffer from it meanwhile.
func (s *situation) unmountLayerFromItsSource() Step {
	top := s.Point.Top()
	if s.OneLayer || s.Ephemeral || len(s.Point.Layers) < 2 || s.hasChildren(top) || s.isRepeat(top) {
		return Step{}
	}
	switch j := s.judgeCopies(top, s.world().Reach(top)); j.verdict {
	case undecided:
		return j.needs
	case harmful:
		return s.unmountLeaves()
	}
	return Step{}
}

// unmountLeaves comes before any lazy removal, since a plain unmount carries the kernel's own check for users.
func (s *situation) unmountLeaves() Step { return s.unmountLeavesThatAre(harmless) }

// unmountFromBeneath takes the lowest layer from under a stack whose top layer may be somebody else's, or whose
// refusal may have been about somebody else's copy. Layer by layer, the top one becomes the lowest.
func (s *situation) unmountFromBeneath() Step {
	if !s.canUnmountFromBeneath() || s.mayAbandonAll() || len(s.refused()) > 0 {
		return Step{}
	}
	lowest := s.Point.Layers[0]
	reach := s.world().Reach(lowest)
	return s.unmount(Target{Mount: lowest, Reach: &reach, FromBeneath: true})
}

// canUnmountFromBeneath needs a shared directory, because that unmount propagates from another view of it.
// It leaves a stack with children alone: a layer that has slid down no longer shows that it may have come from elsewhere.
func (s *situation) canUnmountFromBeneath() bool {
	layers := s.Point.Layers
	return !s.OneLayer && len(layers) > 1 && len(layers) <= deepestStack &&
		s.Point.Table.Parent(layers[0]).PeerGroup() != 0 && !slices.ContainsFunc(layers, s.hasChildren) && !s.isRefused(layers[0])
}

// unmountWithOriginInSight is the one plain unmount whose reach is presumed, so whatever is certain comes first.
func (s *situation) unmountWithOriginInSight() Step {
	if s.mayAbandonAll() || len(s.refused()) > 0 {
		return Step{}
	}
	return s.unmountLeavesThatAre(presumedHarmless)
}

func (s *situation) unmountLeavesThatAre(wanted verdict) Step {
	var targets []Target
	places := map[mounttable.Place]bool{}
	for _, m := range s.leaves() {
		if s.isRefused(m) {
			continue
		}
		j := s.judgeUnmount(m)
		if j.verdict == undecided {
			return j.needs
		}
		place, _ := s.Point.Table.PlaceUnder(m)
		// One unmount can change the reach of another on the same entry, or of one that spares a copy.
		if j.verdict != wanted || places[place] || len(targets) > 0 && j.reach != nil && len(j.reach.Spared) > 0 {
			continue
		}
		if stalled := s.stalledOnTheWayTo(m); stalled == nil {
			targets, places[place] = append(targets, Target{Mount: m, Reach: j.reach}), true
		} else if _, asked := s.healthOf(stalled); !asked && !s.mayAbandonAll() {
			return s.probe(stalled, s.Left/3)
		}
	}
	if len(targets) == 0 {
		return Step{}
	}
	step := s.unmount(targets...)
	if step.Op == Unmount && !s.OneLayer && targets[0].Mount == s.Point.Top() {
		step.Targets = s.withLayersBeneath(step.Targets)
		step.Stacked = true
	}
	return step
}

// withLayersBeneath adds to the top layer those beneath it that can go on the same reading of the table,
// so that a stack of thousands does not cost a read for each.
func (s *situation) withLayersBeneath(targets []Target) []Target {
	for _, m := range slices.Backward(s.Point.Layers[:len(s.Point.Layers)-1]) {
		// The unmount of a repeat, or one that spares a copy, changes the reach of the next.
		if above := targets[len(targets)-1]; s.isRepeat(above.Mount) || len(above.Reach.Spared) > 0 || s.keepsData(m) || s.hasChildren(m) {
			break
		}
		j := s.judgeUnmount(m)
		if j.verdict != harmless || len(j.reach.Spared) > 0 {
			break
		}
		targets = append(targets, Target{Mount: m, Reach: j.reach})
	}
	return targets
}

// unmount asks a server first where the unmount itself would wait for it: umount(8) looks at the path, and the last
// unmount of a network file system says goodbye. An open question keeps the file system alive, so ours is not the last.
func (s *situation) unmount(targets ...Target) Step {
	for i, t := range targets {
		delegated := s.Delegated && t.ID == s.top().ID
		result, asked := s.healthOf(t.Mount)
		if !asked && (t.IsNetwork() || t.IsFUSE() && delegated) {
			return s.probe(t.Mount, s.Left/3)
		}
		if step := s.awaitDaemon(t.Mount, true); step.Op != "" {
			return step
		}
		// A mounter that has failed on a broken mount gets no second turn.
		targets[i].Direct = result.Stalls() || result.Health == report.Dead && s.Waited > 0
	}
	return Step{Op: Unmount, Targets: targets}
}

func (s *situation) waitOutAFork() Step {
	if s.mayRetry() && s.isPatient(forkPatience) {
		return s.wait()
	}
	return Step{}
}

// removeLazily evicts the whole mount point. Where that cannot be done, it detaches a busy mount by itself.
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
	for _, m := range s.refused() {
		// A lazy unmount would take the children too, unchecked. One from beneath passes over the layer on top.
		fromBeneath := !s.OneLayer && s.isCovered(m)
		if !s.Evict || s.Refusals[m.ID].By != Kernel || !fromBeneath && len(s.Point.Table.Children(m)) > 0 {
			continue
		}
		if j := s.judgeUnmount(m); j.verdict == harmful || j.verdict == undecided {
			continue
		}
		switch taking := s.proveTakingBusy(m); {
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

// evict names the disks that lose their last mount, because only their release proves that nobody was using them.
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
			return Step{Op: ReadWorld}
		}
		if seen[m.Device] = true; !s.isMountedElsewhere(m.Device) {
			step.Targets = append(step.Targets, Target{Mount: m})
		}
	}
	return step
}

// listen goes on waiting for the server of a busy mount, if either its answer or its silence could decide the matter in time.
func (s *situation) listen() Step { return s.listenTo(s.proveEviction().mount) }

func (s *situation) listenTo(m *mounttable.Mount) Step {
	if m == nil || !m.HasServer() {
		return Step{}
	}
	result, _ := s.healthOf(m)
	turningPoints := []time.Duration{deadline.Probe}
	if s.Evict {
		turningPoints = append(turningPoints, s.silence())
	}
	if s.Evict && s.Force {
		turningPoints = append(turningPoints, s.forceAfter())
	}
	slices.Sort(turningPoints)
	for _, silence := range turningPoints {
		if missing := silence - result.Silent; result.Health == report.Hung && missing > 0 && missing <= s.Left*9/10 {
			return s.listenFor(m, missing)
		}
	}
	return Step{}
}

// listenFor waits for a silent server in short turns, since a holder may leave meanwhile.
func (s *situation) listenFor(m *mounttable.Mount, wait time.Duration) Step {
	result, _ := s.healthOf(m)
	return Step{Op: Probe, Targets: []Target{{Mount: m}}, For: result.Silent + min(wait, busyPatience) + time.Millisecond}
}

func (s *situation) waitForHolders() Step {
	patience := busyPatience
	if s.OneLayer {
		patience = oneLayerPatience
	}
	if (s.mayRetry() || s.proveEviction().isBusy) && s.isPatient(patience) {
		return s.wait()
	}
	return Step{}
}

// unmountAsStock is for a mere stack that can be neither unmounted from beneath nor evicted. Its top layer may well be
// the pod's own, and stock would then finish without harm. So it goes, wherever that propagates to.
func (s *situation) unmountAsStock() Step {
	top := s.Point.Top()
	if s.OneLayer || s.Ephemeral || top == nil || !s.isLayer(top) || s.isRefused(top) || slices.ContainsFunc(s.Point.Layers, s.hasChildren) {
		return Step{}
	}
	// With these stock would not finish either.
	inUse := s.refused()
	if obstacle := s.proveEviction(); obstacle.isBusy {
		inUse = append(inUse, obstacle.mount)
	}
	if errors.Is(s.Eviction, ErrFilesBeneath) || slices.ContainsFunc(inUse, func(m *mounttable.Mount) bool { return !s.mayServeALayerAbove(m) }) {
		return Step{}
	}
	reach := s.world().Reach(top)
	return s.unmount(Target{Mount: top, Reach: &reach, AsStock: true})
}

// isPatient leaves two thirds of a short deadline for the steps that follow.
func (s *situation) isPatient(patience time.Duration) bool { return s.Waited < min(patience, s.Left/2) }

func (s *situation) wait() Step {
	const shortest, longest = time.Millisecond, 200 * time.Millisecond
	return Step{Op: Wait, For: min(max(2*s.Waited, shortest), longest, s.Left/3)}
}

func (s *situation) probe(m *mounttable.Mount, share time.Duration) Step {
	return Step{Op: Probe, Targets: []Target{{Mount: m}}, For: min(deadline.Probe, share)}
}

func (s *situation) scan() Step {
	return Step{Op: ScanHolders, For: s.Left * 2 / 3, EveryHolder: s.needsEveryHolder()}
}
