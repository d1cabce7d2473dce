package promises_test

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// These are the mounts of other paths that docs/safety.md lets go with a volume, all of which stock takes too.
// Each is judged by itself, and nothing else is excused.
func (w *world) mayGoWithTheVolume(trial trial, before snapshot) func(scratchnode.Tree, scratchnode.Listed) bool {
	// The tree that the caller went by.
	own := before.trees[slices.Index(w.tasks, w.callerTask)]
	layers := w.layersOf(own)
	isLayersCopy := func(m scratchnode.Listed) bool {
		for i, layer := range layers {
			isItsCopy := i > 0 && layer.Device == m.Device && layer.Root == m.Root
			if isItsCopy && !w.isEmptyDir && (w.goesFromItsSource(own, layers[:i+1]) || w.didAsStock && (trial.evictionOff || layer.Type != "tmpfs" && len(w.holds) > 0)) {
				return true
			}
		}
		return false
	}
	return func(tree scratchnode.Tree, m scratchnode.Listed) bool {
		// A layer that propagates is tucked beneath the repeats that are there, which repeat their source again once it has gone.
		under := parentOf(tree, m)
		for under.Point == m.Point && isLayersCopy(under) {
			under = parentOf(tree, under)
		}
		repeatsAgain := under != parentOf(tree, m) && shownBy(under, m.Point) == shownBy(m, m.Point)
		return isLayersCopy(m) || repeatsAgain || w.misleadsMemory(trial, tree, m) || trial.sight.OwnPIDs && w.isOutOfSight(trial, own, tree, m)
	}
}

// layersOf returns the stack on the volume's own path, from the bottom up.
func (w *world) layersOf(tree scratchnode.Tree) []scratchnode.Listed {
	return w.layersUpTo(tree, lookUp(tree, w.volume))
}

func (w *world) layersUpTo(tree scratchnode.Tree, top scratchnode.Listed) (layers []scratchnode.Listed) {
	for m := top; m.Point == w.volume; m = parentOf(tree, m) {
		layers = slices.Insert(layers, 0, m)
	}
	return layers
}

// goesFromItsSource is the manual's rule for the top one of these layers.
func (w *world) goesFromItsSource(tree scratchnode.Tree, layers []scratchnode.Listed) bool {
	top, isStorage := layers[len(layers)-1], func(m scratchnode.Listed) bool { return m.Type != "tmpfs" }
	isStagedAndOfAnotherKind := func(m scratchnode.Listed) bool {
		return m.Type != top.Type && !w.dead[m.Device] && slices.ContainsFunc(w.staged, func(s stagedVolume) bool {
			return slices.ContainsFunc(w.stackAt(tree, s.path), func(staged scratchnode.Listed) bool { return staged.Device == m.Device })
		})
	}
	return w.dead[top.Device] || top.Type == "tmpfs" && slices.ContainsFunc(layers, isStorage) || slices.ContainsFunc(layers, isStagedAndOfAnotherKind)
}

// hasLayerThatGoesFromItsSource looks at hidden stacks too.
func (w *world) hasLayerThatGoesFromItsSource(tree scratchnode.Tree) bool {
	return slices.ContainsFunc(w.stackAt(tree, w.volume), func(top scratchnode.Listed) bool {
		layers := w.layersUpTo(tree, top)
		return len(layers) > 1 && w.goesFromItsSource(tree, layers)
	})
}

func (w *world) stackAt(tree scratchnode.Tree, path string) []scratchnode.Listed {
	return slices.DeleteFunc(slices.Clone(tree.Mounts), func(m scratchnode.Listed) bool { return m.Point != path })
}

// misleadsMemory reports whether, without statmount, lost is the copy of an upper layer on the volume that has its ID,
// file system and path in common with what was once a lowest layer.
func (w *world) misleadsMemory(trial trial, tree scratchnode.Tree, lost scratchnode.Listed) bool {
	_, _, errno := unix.Syscall6(features.SysStatmount, 0, 0, 0, 0, 0, 0)
	if trial.caller != nil || errno != unix.ENOSYS && os.Getenv("UNSTICK_DISABLE") == "" {
		return false
	}
	under := shownBy(parentOf(tree, lost), lost.Point)
	return slices.ContainsFunc(tree.Mounts, func(m scratchnode.Listed) bool {
		parent := parentOf(tree, m)
		isOnTheSameEntry := parent.Point == m.Point && parent.Device == under.device && parent.Root == under.directory
		return w.isOnTheVolume(m.Point) && isOnTheSameEntry && slices.ContainsFunc(w.seenLowest, func(old scratchnode.Listed) bool {
			return old.ID == m.ID && old.Device == m.Device && old.Point == m.Point
		})
	})
}

// isOutOfSight reports whether m goes with a repeated layer on the volume's own path, and a caller without the host's PIDs
// cannot know that it matters, because its table is the same as on a node where the unmount is harmless.
func (w *world) isOutOfSight(trial trial, own, tree scratchnode.Tree, m scratchnode.Listed) bool {
	// In an emptyDir each mount point is a path of its own.
	if !slices.ContainsFunc(own.Mounts, func(layer scratchnode.Listed) bool {
		return (layer.Point == w.volume || w.isEmptyDir && w.isOnTheVolume(layer.Point)) && parentOf(own, layer).Point == layer.Point
	}) {
		return false
	}
	under := parentOf(tree, m)
	sees := func(m scratchnode.Listed) bool {
		return slices.ContainsFunc(own.Mounts, func(other scratchnode.Listed) bool { other.ID = m.ID; return other == m })
	}
	// A bind of a source over itself, whose flags, or those beneath it, the caller cannot see.
	isSelfBind := m.Device == under.Device && m.Root == shownBy(under, m.Point).directory
	if isSelfBind && (!sees(m) || !sees(under)) {
		return true
	}
	return trial.sight.NoSources && !sees(m) && w.coveredWhatWasBoundTwice(tree, m)
}

// coveredWhatWasBoundTwice reports whether m lies on a copy of a repeated layer of the volume's, and came first:
// a later mount would have propagated to the same directory on the volume, where the caller sees it.
func (w *world) coveredWhatWasBoundTwice(tree scratchnode.Tree, m scratchnode.Listed) bool {
	repeat := parentOf(tree, m)
	if repeat.Point != m.Point || !repeats(tree, repeat) {
		return false
	}
	isShownOnTheSameDirectory := func(like scratchnode.Listed) bool {
		return slices.ContainsFunc(tree.Mounts, func(twin scratchnode.Listed) bool {
			under := shownBy(parentOf(tree, twin), twin.Point)
			return w.isOnTheVolume(twin.Point) && twin.Device == like.Device && twin.Root == like.Root &&
				under.device == repeat.Device && under.directory == repeat.Root
		})
	}
	return isShownOnTheSameDirectory(repeat) && !isShownOnTheSameDirectory(m)
}
