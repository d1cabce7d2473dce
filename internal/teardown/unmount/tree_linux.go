package unmount

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/evict"
	"github.com/unstick/unstick/internal/teardown/rmtree"
)

// TreeOptions adjusts RemoveTree.
type TreeOptions struct {
	Options
	// Keep, if set, is asked about each mount point. An error keeps the mount, and is reported.
	Keep func(dirfd.Entry) error
}

const opRemoveTree deadline.Op = "unmount.RemoveTree"

// RemoveTree deletes path and all that is under it. It takes off each mount that it meets and never enters one,
// also on path itself. It has no deadline of its own for as long as it makes progress.
func RemoveTree(ctx context.Context, eng *engine.Engine, path string, options TreeOptions) error {
	clean, err := dirfd.Clean(path)
	if err != nil {
		return report.PathError("remove", path, err)
	}
	ctx, t, stop := newTree(ctx, eng, clean, options)
	defer stop()
	err = eng.Run(ctx, opRemoveTree, clean, func() error {
		return openAndConfirm(ctx, eng, clean, options.Options, func(top dirfd.Entry, options Options) error {
			if _, err := dirfd.MountID(top.Dir, top.Name); errors.Is(err, unix.ENOENT) {
				return newRemoval(eng, top, clean, options).run(ctx)
			}
			return t.remove(ctx, top, options)
		})
	})
	return t.outcome(ctx, err)
}

// RemoveTreeEntry is RemoveTree for an entry deep in a workload's directory, whose path cannot be trusted.
func RemoveTreeEntry(ctx context.Context, eng *engine.Engine, e dirfd.Entry, options TreeOptions) error {
	ctx, t, stop := newTree(ctx, eng, e.Path, options)
	defer stop()
	err := e.Guarded(ctx, eng.Guard, opRemoveTree, func(e dirfd.Entry) error {
		return runAndConfirm(ctx, eng, e, options.Options, func(e dirfd.Entry, options Options) error { return t.remove(ctx, e, options) })
	})
	return t.outcome(ctx, err)
}

// walkError marks the errors that name their own paths.
type walkError struct{ error }

func (e walkError) Unwrap() error { return e.error }

// tree is one call of RemoveTree.
type tree struct {
	TreeOptions
	eng      *engine.Engine
	given    string
	progress rmtree.Progress
	// unmounting counts the mounts being worked on, which have deadlines of their own.
	unmounting atomic.Int32
	// oneAtATime is held by the walker that removes a mount. Another's unmount can take the children that keep a copy out of
	// this one's reach, after that reach was judged.
	oneAtATime sync.Mutex
}

func newTree(ctx context.Context, eng *engine.Engine, given string, options TreeOptions) (_ context.Context, t *tree, stop func()) {
	t = &tree{TreeOptions: options, eng: eng, given: given}
	ctx, stop = eng.Watch(ctx, progressInterval, t.progressCheck())
	return ctx, t, stop
}

func (t *tree) remove(ctx context.Context, top dirfd.Entry, shared Options) error {
	if shared.volume = top.Path; shared.Ephemeral {
		shared.recent = &recentFacts{eng: t.eng}
	}
	err := rmtree.Remove(ctx, top, rmtree.Options{Progress: &t.progress, Unmount: func(e dirfd.Entry) error {
		options := shared.forInside()
		if e.Path == top.Path && t.DelegateFor != nil {
			options.DelegateFor = t.delegateByGivenPath
		}
		return t.unmount(ctx, e, options)
	}})
	if err != nil {
		return walkError{err}
	}
	return awaitFlushes(ctx, t.eng, top.Path)
}

func (t *tree) outcome(ctx context.Context, err error) error {
	if walked := (walkError{}); errors.As(err, &walked) && (ctx.Err() == nil || !isFlushing(t.eng, t.given)) {
		return walked.error
	}
	if err == nil {
		klog.FromContext(ctx).V(4).Info("Removed a directory tree", "path", t.given, "entries", t.progress.Removed.Load())
	}
	return report.PathError("remove", t.given, ExplainTimeout(ctx, t.eng, t.given, err))
}

func (t *tree) delegateByGivenPath(m *mounttable.Mount) Delegate {
	delegate := t.DelegateFor(m)
	if delegate == nil {
		return nil
	}
	return func(string) error { return delegate(t.given) }
}

func (t *tree) unmount(ctx context.Context, e dirfd.Entry, options Options) error {
	if t.Keep != nil {
		if err := t.Keep(e); err != nil {
			return err
		}
	}
	remove := func() error {
		t.unmounting.Add(1)
		defer t.unmounting.Add(-1)
		t.oneAtATime.Lock()
		defer t.oneAtATime.Unlock()
		return removeInTree(ctx, t.eng, e, options)
	}
	if err := remove(); !errors.Is(err, ErrFilesBeneath) {
		return err
	}
	// The covered files are the tree's own. They go first, through a view in which nothing covers them.
	view, err := evict.Uncovered(e)
	if err != nil {
		return report.PathError("unmount", e.Path, err)
	}
	defer view.Close()
	return rmtree.Remove(ctx, view, rmtree.Options{Progress: &t.progress, Unmount: func(inner dirfd.Entry) error {
		if inner.Path == e.Path {
			return remove()
		}
		return t.unmount(ctx, inner, options.forInside())
	}})
}

const progressInterval = time.Second

var errStalled = fmt.Errorf("nothing could be listed or deleted for %v; the disk may be hung: %w", deadline.Unmount, context.DeadlineExceeded)

// progressCheck returns a check that reports progress. It fails for a deletion that makes none, unless the caller has set a deadline.
func (t *tree) progressCheck() func(context.Context) error {
	var before, listedBefore int64
	lastProgress := t.eng.Now().Add(progressInterval)
	return func(ctx context.Context) error {
		removed, listed := t.progress.Removed.Load(), t.progress.Listings.Load()
		if removed > before {
			t.Observer.Tell(report.Event{Kind: report.Progress, Path: t.given, Removed: removed})
		}
		if removed > before || listed > listedBefore || t.unmounting.Load() > 0 {
			before, listedBefore, lastProgress = removed, listed, t.eng.Now()
		}
		if _, hasDeadline := ctx.Deadline(); !hasDeadline && t.eng.Since(lastProgress) >= deadline.Unmount {
			return errStalled
		}
		return nil
	}
}
