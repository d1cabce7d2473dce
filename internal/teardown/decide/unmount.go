package decide

import (
	"errors"
	"slices"

	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// These rules choose plain unmounts. A plain unmount propagates: its reach is the set of copies on other paths that the
// kernel takes with it. reach.go judges whether those may go.

// unmountLayerFromItsSource unmounts a top layer that also lies on the bind's source and has to go from there, such as a
// tmpfs over the volume. It comes before the rules that leave a busy volume untouched: stock removes such a layer even if
// the rest is busy, and until then the source's other users see the layer in place of their data.
func (s *situation) unmountLayerFromItsSource() Step {
	top := s.Point.Top()
	if s.OneLayer || s.Ephemeral || len(s.Point.Layers) < 2 || s.hasChildren(top) || s.isRepeat(top) {
		return Step{}
	}
	switch j := s.judgeCopies(top, s.knownTables().Reach(top)); j.verdict {
	case undecided:
		return j.needs
	case harmful:
		return s.unmountLeaves()
	}
	return Step{}
}

// unmountLeaves unmounts the leaves whose unmount is known to harm nobody. It comes before any lazy removal, since a plain
// unmount lets the kernel check for users.
func (s *situation) unmountLeaves() Step { return s.unmountLeavesThatAre(harmless) }

// unmountFromBeneath takes the lowest layer from under a stack, and the others slide down. Repeated, it clears the stack
// without touching any other path. It is for a top layer that may be another path's too, or that may be busy only in its
// copy on another path.
func (s *situation) unmountFromBeneath() Step {
	if !s.canUnmountFromBeneath() || s.mayEvictWithoutProof() || len(s.refused()) > 0 {
		return Step{}
	}
	lowest := s.Point.Layers[0]
	reach := s.knownTables().Reach(lowest)
	return s.unmount(Target{Mount: lowest, Reach: &reach, FromBeneath: true})
}

func (s *situation) canUnmountFromBeneath() bool {
	layers := s.Point.Layers
	if s.OneLayer || len(layers) < 2 || len(layers) > deepestStack || s.isRefused(layers[0]) {
		return false
	}
	// The unmount is made in a second view of the directory, and only reaches ours if the directory's mount is shared.
	isShared := s.Point.Table.Parent(layers[0]).PeerGroup() != 0
	// Once a layer has slid down, nothing shows any more that it and its children may be copies of another path's.
	return isShared && !slices.ContainsFunc(layers, s.hasChildren)
}

// unmountWithOriginInSight unmounts leaves that are only presumed harmless: some namespaces cannot be read, but the
// original of each bind that they lie in is in our table. It comes after every way that is certain.
func (s *situation) unmountWithOriginInSight() Step {
	if s.mayEvictWithoutProof() || len(s.refused()) > 0 {
		return Step{}
	}
	return s.unmountLeavesThatAre(presumedHarmless)
}

// unmountLeavesThatAre returns one step that unmounts the leaves with the wanted verdict, or the step that is needed to
// judge them.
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
		// An earlier unmount of this batch could change what this one propagates to, if both are on the same directory
		// entry, or if this one has a copy that stays only because of its children.
		dependsOnOthers := places[place] || len(targets) > 0 && j.reach != nil && len(j.reach.Spared) > 0
		if j.verdict != wanted || dependsOnOthers {
			continue
		}
		if blocker := s.blockerOnPathTo(m); blocker == nil {
			targets, places[place] = append(targets, Target{Mount: m, Reach: j.reach}), true
		} else if _, asked := s.healthOf(blocker); !asked && !s.mayEvictWithoutProof() {
			return s.probe(blocker, s.Left/3)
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
		// Unmounting a repeated layer, or one that leaves a copy behind, changes what the next unmount propagates to.
		above := targets[len(targets)-1]
		changesReach := s.isRepeat(above.Mount) || len(above.Reach.Spared) > 0
		if changesReach || s.mayLoseData(m) || s.hasChildren(m) {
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

// unmount returns the step that unmounts the targets, or a step that has to come before that.
//
// A server is probed first wherever the unmount could block on it: umount(8) calls stat on the path, and the last unmount
// of a network file system talks to the server. A probe that is still waiting keeps the file system alive, so our unmount
// is then not the last, and does not block.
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
		// The caller's mounter would hang on a stalled mount. It gets one try on a dead one, and retries are our own.
		targets[i].Direct = result.Stalls() || result.Health == report.Dead && s.Waited > 0
	}
	return Step{Op: Unmount, Targets: targets}
}

// unmountAsStock is the last resort for a stack without children that can be neither unmounted from beneath nor evicted.
// Its top layer may well be the pod's own, and stock would then finish without harm. So that layer is unmounted, wherever
// that propagates to.
func (s *situation) unmountAsStock() Step {
	top := s.Point.Top()
	if s.OneLayer || s.Ephemeral || top == nil {
		return Step{}
	}
	if !s.isLayer(top) || s.isRefused(top) || slices.ContainsFunc(s.Point.Layers, s.hasChildren) {
		return Step{}
	}
	// Stock would not finish either with files beneath the mount point, or with a busy mount that stays busy once
	// the layers above it have gone. The risk would then be taken for nothing.
	inUse := s.refused()
	if obstacle := s.proveEviction(); obstacle.isBusy {
		inUse = append(inUse, obstacle.mount)
	}
	if errors.Is(s.Eviction, ErrFilesBeneath) || slices.ContainsFunc(inUse, func(m *mounttable.Mount) bool { return !s.mayServeALayerAbove(m) }) {
		return Step{}
	}
	reach := s.knownTables().Reach(top)
	return s.unmount(Target{Mount: top, Reach: &reach, AsStock: true})
}
