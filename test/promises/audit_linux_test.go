package promises_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/teardown/decide"
	"github.com/unstick/unstick/internal/teardown/unmount"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// prediction is what a step expects to take, by mount ID.
type prediction struct {
	Op            decide.Op
	Named, Copies []string
	// Known says that the step has worked out its reach in the caller's own namespace, and Sure in all of them.
	Known, Sure bool
	// AsStock says that the step takes a layer only because no safer way is left.
	AsStock bool
}

func predict(step decide.Step, facts decide.Facts) prediction {
	p := prediction{Op: step.Op, Known: step.Op != decide.Rmdir, Sure: step.Op == decide.Unmount}
	if step.Op == decide.Evict {
		for _, m := range facts.Point.Mounts {
			p.Named = append(p.Named, strconv.Itoa(m.ID))
		}
		return p
	}
	for _, target := range step.Targets {
		p.Named, p.AsStock = append(p.Named, strconv.Itoa(target.ID)), target.AsStock
		if target.Reach == nil {
			p.Known, p.Sure = false, false
			continue
		}
		p.Sure = p.Sure && target.Reach.Sure
		for _, m := range target.Reach.Copies {
			p.Copies = append(p.Copies, strconv.Itoa(m.ID))
		}
	}
	return p
}

// audited has check told of each step that can take a mount, one at a time.
func audited(ctx context.Context, check func(prediction) (after func())) context.Context {
	var turn sync.Mutex
	return unmount.WithAuditor(ctx, func(step decide.Step, facts decide.Facts) func() {
		if !slices.Contains([]decide.Op{decide.Unmount, decide.Detach, decide.Evict, decide.Rmdir}, step.Op) {
			return func() {}
		}
		turn.Lock()
		after := check(predict(step, facts))
		return func() {
			defer turn.Unlock()
			after()
		}
	})
}

// checkStep compares a prediction with what the kernel then does. It may run on any goroutine, so it only takes notes.
func (w *world) checkStep(p prediction) (after func()) {
	w.didAsStock = w.didAsStock || p.AsStock
	if w.evicted = w.evicted || p.Op == decide.Evict; len(p.Named) == 0 {
		return func() {}
	}
	before := w.trees()
	return func() {
		now := w.trees()
		lists := func(trees []scratchnode.Tree, id string) bool {
			return slices.ContainsFunc(trees, func(tree scratchnode.Tree) bool { return tree.Parents[id] != "" })
		}
		note := func(what string, m scratchnode.Listed) {
			w.mispredicted = append(w.mispredicted, fmt.Sprintf("%+v: %q %s; before: %q", p, m, what, before))
		}
		succeeded := !slices.ContainsFunc(p.Named, func(id string) bool { return !lists(before, id) || lists(now, id) })
		for i, tree := range before {
			inSight := p.Sure || p.Known && w.tasks[i] == w.callerTask
			for _, m := range tree.Mounts {
				// A walk goes on beside the step, and the removal of a directory drops other namespaces' mounts on it.
				byTheWalk := w.isEmptyDir && w.tasks[i] != w.callerTask && w.isOnTheVolume(m.Point)
				switch predicted, vanished := slices.Contains(p.Named, m.ID) || slices.Contains(p.Copies, m.ID), !lists(now, m.ID); {
				case vanished && !predicted && inSight && !byTheWalk:
					note("went unpredicted", m)
				case predicted && !vanished && succeeded && (p.Sure || p.Op == decide.Evict):
					note("stayed", m)
				}
			}
		}
	}
}

// A copy that has children outlives an unmount. If another step of the walk took those children after the reach was
// worked out, the unmount would take more than was judged.
func TestAWalkWorksOnOneMountPointAtATime(t *testing.T) {
	node := scratchnode.NewNode(t)
	dir := node.EmptyDir()
	const mountPoints = 8
	for i := range mountPoints {
		node.Tmpfs(node.Tmpfs(dir, strconv.Itoa(i), "stack"))
	}
	var turn sync.Mutex
	var paths []string
	ctx := unmount.WithAuditor(t.Context(), func(_ decide.Step, facts decide.Facts) func() {
		turn.Lock()
		defer turn.Unlock()
		paths = append(paths, facts.Path)
		return func() { time.Sleep(time.Millisecond) }
	})

	require.NoError(t, emptydir.TearDown(ctx, dir))

	require.Len(t, slices.Compact(paths), mountPoints)
}
