package decide

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/holders"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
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
	(*situation).leaveHeldDiskWhole,
	(*situation).unmountLeaves,
	(*situation).unmountFromBeneath,
	(*situation).unmountWithOriginInSight,
	(*situation).waitOutAFork,
	(*situation).removeLazily,
	(*situation).abort,
	(*situation).listen,
	(*situation).waitForHolders,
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
	case s.OneLayer && s.Removed > 0, s.Rmdir == Gone:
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
	case s.Entry == Mounted, s.OneLayer, s.Rmdir == HasMounts:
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
	if s.Top == nil || !s.Sole && !s.OneLayer || s.isRefused(s.Top) {
		return Step{}
	}
	return s.unmount(Target{Mount: s.Top})
}

func (s *situation) readTable() Step {
	switch {
	case s.Point == nil:
		return Step{Op: ReadTable}
	case len(s.Point.Mounts) > 0 && (!s.OneLayer || s.Point.Top() != nil):
		return Step{}
	case s.isPatient(busyPatience):
		return s.wait() // another caller may be at work on it
	}
	return fail(errUnlisted)
}

// leaveHeldDiskWhole does not take apart what is mounted on a disk that is seen to be in use, and would stay anyway.
func (s *situation) leaveHeldDiskWhole() Step {
	if s.OneLayer || s.Removed > 0 || s.Point.Top() == nil {
		return Step{}
	}
	tree := s.Point.Table.Subtrees(s.Point.Layers[0])
	if len(tree) == 1 || !slices.ContainsFunc(tree, s.isDisk) {
		return Step{}
	}
	if s.Holders == nil {
		return s.scan()
	}
	held := slices.DeleteFunc(slices.Clone(s.Holders.Holds), func(hold holders.Hold) bool {
		// umount(8) gets through a mere stack, unless the kernel objects, and it ignores another namespace's private copy.
		mayPass := len(tree) == len(s.Point.Layers) && s.Point.Table.ByID(hold.Mount.ID) == nil
		return hold.Link == "" || mayPass || !s.keepsADisk(hold)
	})
	switch {
	case len(held) == 0:
		return Step{}
	case s.isPatient(busyPatience):
		return s.wait()
	}
	return fail(s.busy(held[0].Mount.Mount, held))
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
		reach, found, _ := s.judgeUnmount(m)
		if found == undecided {
			return Step{Op: ReadWorld}
		}
		place, _ := s.Point.Table.PlaceUnder(m)
		// One unmount can change the reach of another on the same entry, or of one that spares a copy.
		if found != wanted || places[place] || len(targets) > 0 && reach != nil && len(reach.Spared) > 0 {
			continue
		}
		if silent := s.silentOnTheWayTo(m); silent == nil {
			targets, places[place] = append(targets, Target{Mount: m, Reach: reach}), true
		} else if _, asked := s.healthOf(silent); !asked && !s.mayAbandonAll() {
			return s.probe(silent, s.Left/3)
		}
	}
	if len(targets) == 0 {
		return Step{}
	}
	return s.unmount(targets...)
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
		// A mounter that has failed on a dead mount gets no second turn.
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
		if _, found, _ := s.judgeUnmount(m); found == harmful || found == undecided {
			continue
		}
		if taking := s.proveTakingBusy(m); taking.needs.Op != "" {
			return taking.needs
		} else if taking.holds() {
			return Step{Op: Detach, Targets: []Target{{Mount: m, FromBeneath: fromBeneath, Direct: true}}}
		}
	}
	return Step{}
}

// evict names the disks that lose their last mount, because only their release proves that nobody was using them.
func (s *situation) evict() Step {
	step := Step{Op: Evict}
	seen := map[mounttable.Device]bool{}
	for _, m := range s.Point.Mounts {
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

func (s *situation) abort() Step {
	top := s.abortable()
	if top == nil {
		return Step{}
	}
	switch result, asked := s.healthOf(top); {
	case !asked:
		return s.probe(top, s.Left/2)
	case s.provesAbort(result):
		return stepOn(Abort, top)
	}
	return Step{}
}

// abortable returns the top layer if the caller allows its abort, and no other file system is what stands in the way.
func (s *situation) abortable() *mounttable.Mount {
	top, obstacle := s.Point.Top(), s.proveEviction().mount
	if !s.Force || s.Aborted || top == nil || !top.HasServer() || obstacle != nil && obstacle.Device != top.Device {
		return nil
	}
	// Others would lose their connection, and the server's silence will soon let the mount go without that.
	result, _ := s.healthOf(top)
	if !s.OneLayer && s.Evict && s.Eviction == nil && result.Silent < Silence && s.hasTimeFor(Silence-result.Silent) && s.isMountedElsewhere(top.Device) {
		return nil
	}
	return top
}

func (s *situation) hasTimeFor(wait time.Duration) bool { return wait <= s.Left*9/10 }

// listen goes on waiting for a server's answer, if either that or its silence would decide the matter in time.
func (s *situation) listen() Step {
	listenTo := func(m *mounttable.Mount, proof time.Duration) Step {
		if m == nil {
			return Step{}
		}
		result, _ := s.healthOf(m)
		missing := proof - result.Silent
		if result.Unanswered < deadline.Probe {
			missing = deadline.Probe - result.Unanswered
		} else if result.Silent == 0 {
			return Step{} // it answers other things
		}
		if result.Health != report.Hung || missing <= 0 || !s.hasTimeFor(missing) {
			return Step{}
		}
		// In short turns, since the holder may leave meanwhile.
		return Step{Op: Probe, Targets: []Target{{Mount: m}}, For: result.Unanswered + min(missing, busyPatience) + time.Millisecond}
	}
	if step := listenTo(s.abortable(), s.abortAfter()); step.Op != "" || !s.Evict {
		return step
	}
	return listenTo(s.proveEviction().mount, Silence)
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
