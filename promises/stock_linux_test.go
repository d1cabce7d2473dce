package promises_test

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/unstick/unstick/internal/faults"
)

func TestNoNodeIsWorseOffThanUnderStock(t *testing.T) {
	// Stock never returns from a hung mount, and so sets no bar there.
	possible := without(allSteps, "hung FUSE", "another pod's FUSE")
	checkNodes(t, rounds(30, 1000), func(t *rapid.T) {
		choices := new(script)
		build := func() (*world, trial) {
			choices.next = 0
			w, trial := newUsersWorld(t, choices, false, possible)
			trial.delay = w.slowDown(0, 20*time.Millisecond, 20*time.Millisecond, 1200*time.Millisecond)
			return w, trial
		}
		w, trial := build()
		stock := w.runStock(trial)
		if trial.caller != nil {
			trial.caller.Stop()
		}

		w, trial = build()
		ours := w.check(trial)

		if stock.finished && stock.harmless {
			require.Empty(w.t, ours.Error, "stock finishes, and harms nobody")
		}
		// An eviction's limit: from another namespace, nothing shows a holder that no scan sees.
		if stock.refusedHold >= 0 && stock.harmless && (!w.evicted || trial.caller == nil || w.reportedFree(trial.sight, trial.delay) != nil) {
			require.Contains(w.t, w.Mounts(w.volume), w.holds[stock.refusedHold].mount, "the kernel told stock that it is busy")
		}
	})
}

type stockOutcome struct {
	finished, harmless bool
	// refusedHold is the index of the hold on the working mount that the kernel would not unmount, or -1.
	refusedHold int
}

// runStock repeats stock's cleanup, as the kubelet would, for as long as that changes anything.
func (w *world) runStock(trial trial) stockOutcome {
	before := w.snapshot()
	var result outcome
	for last := []faults.Tree(nil); !reflect.DeepEqual(last, w.trees()) && (last == nil || result.Error != ""); {
		last = w.trees()
		result = w.perform(trial, "stock")
	}
	tree := w.TreeOf(os.Getpid())
	top := lookUp(tree, w.volume)
	o := stockOutcome{finished: result.Error == "" && len(w.Mounts(w.volume)) == 0 && !w.Exists(w.volume), harmless: w.harmSince(before) == nil, refusedHold: -1}
	if o.finished && len(w.holds) > 0 {
		o.harmless = false // it has reported a volume free that is in use
	}
	isChildless := !slices.ContainsFunc(tree.Mounts, func(m faults.Listed) bool { return tree.Parents[m.ID] == top.ID })
	if strings.Contains(result.Error, "busy") && isChildless && w.works(top) {
		o.refusedHold = slices.IndexFunc(w.holds, func(h hold) bool { return h.mount == top })
	}
	return o
}
