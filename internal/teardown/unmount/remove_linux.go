package unmount

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/decide"
)

var (
	// ErrNotMounted means that Layer found no mount on the path.
	ErrNotMounted = decide.ErrNotMounted
	// ErrFilesBeneath ends an Ephemeral removal whose mounts can only go after the files beneath them.
	ErrFilesBeneath = decide.ErrFilesBeneath
)

// Any step can block, even a lookup, so a whole removal is one guarded call.
const opRemove deadline.Op = "unmount.Remove"

// Remove takes every mount off path, with their children, and removes the mount point.
// It deletes no file: those beneath the mount point give report.ErrNotEmpty.
func Remove(ctx context.Context, eng *engine.Engine, path string, options Options) error {
	clean, err := dirfd.Clean(path)
	if err != nil {
		return report.PathError("unmount", path, err)
	}
	ctx, cancel := eng.WithDefaultTimeout(ctx, deadline.Unmount+options.ForceAfter)
	defer cancel()
	options.progress = new(progress)
	err = eng.Run(ctx, opRemove, clean, func() error {
		return openAndConfirm(ctx, eng, clean, options, func(e dirfd.Entry, options Options) error {
			return newRemoval(eng, e, clean, options).run(ctx)
		})
	})
	return report.PathError("unmount", clean, options.explainTimeout(ctx, eng, clean, err))
}

// unmountLinked takes the stack off the mount point that the entry is a symlink to, if it is one. That directory stays.
func unmountLinked(ctx context.Context, eng *engine.Engine, link dirfd.Entry, given string, options Options) error {
	// Not stat, which some file systems pass on to their servers.
	if _, err := unix.Readlinkat(link.Dir, link.Name, make([]byte, 1)); err != nil || layout.IsBeyondAPodsVolume(link.Path) {
		return nil //nolint:nilerr // it is no symlink
	}
	target, err := dirfd.Follow(link.ProcPath())
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil // it leads nowhere
	}
	if err == nil {
		target, err = dirfd.Clean(target)
	}
	if err != nil {
		return fmt.Errorf("follow the symlink: %w", err)
	}
	e, err := dirfd.Open(target)
	if err != nil {
		return fmt.Errorf("follow the symlink: %w", err)
	}
	defer e.Close()
	options.FollowLink = false
	r := newRemoval(eng, e, given, options)
	r.policy.Linked = true
	if err := r.run(ctx); err != nil {
		return err
	}
	// The link stands for the mount point, so it stays for as long as the disk is in use.
	return options.releases.confirm(ctx)
}

// RemoveEntry is Remove for an entry of a directory that is open.
func RemoveEntry(ctx context.Context, eng *engine.Engine, e dirfd.Entry, options Options) error {
	return runGuarded(ctx, eng, e, options, func(ctx context.Context, e dirfd.Entry, options Options) error {
		return runAndConfirm(ctx, eng, e, options, func(e dirfd.Entry, options Options) error { return newRemoval(eng, e, e.Path, options).run(ctx) })
	})
}

// removeInTree is RemoveEntry for a walk, which confirms its whole tree at the end.
func removeInTree(ctx context.Context, eng *engine.Engine, e dirfd.Entry, options Options) error {
	return runGuarded(ctx, eng, e, options, func(ctx context.Context, e dirfd.Entry, options Options) error {
		return newRemoval(eng, e, e.Path, options).run(ctx)
	})
}

// runGuarded runs a removal of the entry under its deadline.
func runGuarded(ctx context.Context, eng *engine.Engine, e dirfd.Entry, options Options, work func(context.Context, dirfd.Entry, Options) error) error {
	ctx, cancel := eng.WithDefaultTimeout(ctx, deadline.Unmount+options.ForceAfter)
	defer cancel()
	options.progress = new(progress)
	err := e.Guarded(ctx, eng.Guard, opRemove, func(e dirfd.Entry) error { return work(ctx, e, options) })
	return report.PathError("unmount", e.Path, options.explainTimeout(ctx, eng, e.Path, err))
}

// awaitFlushes waits for all of this process's unmounts at or under path.
func awaitFlushes(ctx context.Context, eng *engine.Engine, path string) error {
	return cmp.Or(eng.Flushes.Wait(ctx, path), eng.LayerFlushes.Wait(ctx, path))
}

func isFlushing(eng *engine.Engine, path string) bool {
	return eng.Flushes.Has(path) || eng.LayerFlushes.Has(path)
}

// explainTimeout does not call a removal hung that was waiting for a daemon, or has only had too much to do.
func (o Options) explainTimeout(ctx context.Context, eng *engine.Engine, path string, err error) error {
	switch removed := o.progress.removed.Load(); {
	case !deadline.Passed(err), errors.Is(err, report.ErrPending), isFlushing(eng, path):
	case o.progress.waitsForDaemon.Load():
		return report.Pending("a FUSE daemon there has not answered, and may hold unwritten data; call again later")
	case removed > 0:
		return fmt.Errorf("the time ran out when %d of its mounts had gone; call again: %w", removed, err)
	}
	return ExplainTimeout(ctx, eng, path, err)
}

// ExplainTimeout says what a call on path was waiting for when its context ended. Other errors pass unchanged.
func ExplainTimeout(ctx context.Context, eng *engine.Engine, path string, err error) error {
	var busy *report.BusyError
	if ctx.Err() == nil || !errors.Is(err, context.Cause(ctx)) || errors.As(err, &busy) || errors.Is(err, report.ErrPending) {
		return err
	}
	if isFlushing(eng, path) {
		return fmt.Errorf("%w (%w)", report.ErrPending, err)
	}
	if deadline.Passed(err) && eng.BlockedFor(opRemove, path) > 0 {
		return fmt.Errorf("%w: %w", deadline.ErrAbandoned, err)
	}
	return err
}
