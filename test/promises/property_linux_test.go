package promises_test

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// A call that hangs ends soon enough for its case to be shrunk.
const callLimit = 19 * time.Second

func TestAnyEmptyDirGoesAndNothingElse(t *testing.T) {
	checkNodes(t, rounds(300, 42_500), func(t *rapid.T) { newQuickWorld(t, true).check(trial{}) })
}

func TestAnyMountPointGoesOrKeepsItsFiles(t *testing.T) {
	shortenSilences(t)
	checkNodes(t, rounds(100, 7500), func(t *rapid.T) { newQuickWorld(t, false).check(trial{}) })
}

func newQuickWorld(t *rapid.T, isEmptyDir bool) *world {
	w := newWorld(t, new(script), isEmptyDir, []bool{false, true}, scratchnode.NoLoops)
	w.evolve(8, quickSteps)
	if oneOf(w, "second namespace", false, true) {
		w.tasks = append(w.tasks, w.secondNamespace(w.propagation()))
		w.evolve(8, quickSteps)
	}
	return w
}

func TestAnyCallerHarmsNobodyAndReportsNothingFreeThatIsInUse(t *testing.T) {
	shortenSilences(t)
	checkNodes(t, rounds(50, 1000), func(t *rapid.T) {
		w, trial := newUsersWorld(t, new(script), rapid.IntRange(0, 3).Draw(t, "kind") == 3, allSteps)
		w.slowDown(0, 20*time.Millisecond, 300*time.Millisecond, 1200*time.Millisecond, 2500*time.Millisecond)
		w.check(trial)
	})
}

// trial is who makes the call on a world, and how.
type trial struct {
	// caller is nil if the test itself calls.
	caller      *caller
	sight       sight
	evictionOff bool
}

// newUsersWorld adds what makes a call wait, and a caller whose namespace is copied at some point on the way.
func newUsersWorld(t *rapid.T, s *script, isEmptyDir bool, possible []string) (*world, trial) {
	// Most volumes that users run have one mount, or a few, and are often in use.
	possible = slices.Concat(possible, costlySteps, []string{"holder", "holder", "bind twice", "host mounts over a source"})
	inCopy, roots := oneOf(&world{t: loudT{t}, script: s}, "caller in a copy", true, false, true), []bool{false, true}
	if inCopy {
		roots = roots[:1] // a private root shares nothing with another namespace
	}
	w := newWorld(t, s, isEmptyDir, roots)
	// The first mount is on the volume itself, as a driver's is.
	w.listed = w.Mounts(w.Base)
	w.take(oneOf(w, "volume", "bind", "tmpfs", "read-only bind", "disk", "bind of a staged disk", "bind of the host's disk",
		"another pod's working FUSE", "bind of a staged FUSE", "working FUSE"), w.volume)
	tree := w.TreeOf(os.Getpid())
	for _, source := range w.sources {
		if is, volume := shownBy(lookUp(tree, source), source), lookUp(tree, w.volume); is.device == volume.Device && is.directory == volume.Root {
			w.published = source
		}
	}
	var trial trial
	for turn, copyAt := 0, oneOf(w, "copied at", 0, 1, 2); turn < 3; turn++ {
		if inCopy && turn == copyAt {
			trial.sight = oneOf(w, "sight", blind, sight{}, sight{OwnPIDs: true}, sight{NoSources: true}, blind)
			trial.caller = newCaller(t, w.Node, trial.sight)
			w.tasks, w.callerTask = append(w.tasks, trial.caller.PID), trial.caller.PID
		}
		if turn < 2 {
			w.evolve(2, possible)
		}
	}
	trial.evictionOff = oneOf(w, "eviction off", false, false, false, true)
	return w, trial
}

// perform makes the call, and compares each step's predicted reach with what the kernel did.
func (w *world) perform(trial trial, call string) (result outcome) {
	r := request{Call: call, Path: w.volume, Limit: callLimit, EvictionOff: trial.evictionOff}
	if trial.caller != nil {
		result = trial.caller.audit(r, w.checkStep)
	} else {
		result = r.perform(audited(context.Background(), w.checkStep))
	}
	w.t.Logf("%s: %+v", call, result)
	require.Empty(w.t, w.mispredicted)
	return result
}

// check tears the volume down, and holds the outcome against the promises.
func (w *world) check(trial trial) outcome {
	before, beneath := w.snapshot(), filesIn(w, w.bare)
	call := "Cleanup"
	if w.isEmptyDir {
		call = "TearDown"
	}

	result := w.perform(trial, call)

	require.NoError(w.t, w.harmSince(before, w.mayGoWithTheVolume(trial, before)))
	if result.Error == "" {
		w.RequireGone(w.volume)
		require.Nil(w.t, w.reportedFree(trial.sight, before))
		return result
	}
	require.NotContains(w.t, result.Error, "deadline")
	hasFiles := slices.ContainsFunc(slices.Collect(maps.Values(beneath)), func(content string) bool { return content != directory })
	switch {
	case result.Busy && !strings.Contains(result.Error, "(mount)"):
		require.NotEmpty(w.t, w.holds, "nobody holds it: %s", result.Error)
	case result.NotEmpty:
		require.Empty(w.t, w.MountsOf(w.callerTask, w.volume), result.Error)
		fallthrough
	case strings.Contains(result.Error, "files lie beneath"):
		require.True(w.t, !w.isEmptyDir && (hasFiles || len(beneath) > 0 && !result.NotEmpty), "nothing is there to keep: %s", result.Error)
	case strings.Contains(result.Error, "in place of its volume"):
		// The pod stays, as under stock, where a layer can be neither unmounted nor left on its source.
		require.True(w.t, !w.isEmptyDir && slices.ContainsFunc(before.trees, w.hasLayerThatGoesFromItsSource), result.Error)
	default:
		require.True(w.t, trial.evictionOff && strings.Contains(result.Error, "UNSTICK_EVICT") ||
			trial.sight.OwnPIDs && strings.Contains(result.Error, "hostPID") ||
			strings.Contains(result.Error, "in transit") && slices.ContainsFunc(w.holds, func(h hold) bool { return h.inTransit }), result.Error)
	}
	if !w.isEmptyDir && hasFiles {
		after := filesIn(w, w.bare)
		for path, content := range beneath {
			// An empty file may have been a mount point.
			require.True(w.t, content == directory || content == "" || after[path] == content, "%q was lost", path)
		}
	}
	return result
}
