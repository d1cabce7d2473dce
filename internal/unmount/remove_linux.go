package unmount

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// Any step can block, even a lookup, so a whole removal runs behind the deadline.
var removals deadline.Group[struct{}]

// Remove takes every mount off path, with their children, and removes the mount point.
// It deletes nothing else: files beneath the mount point give report.ErrNotEmpty.
func Remove(ctx context.Context, path string, options Options) error {
	clean, err := at.Clean(path)
	if err != nil {
		return report.PathError("unmount", path, err)
	}
	ctx, cancel := deadline.Default(ctx, deadline.Unmount+options.ForceAfter)
	defer cancel()
	_, err = removals.Do(ctx, clean, func() (struct{}, error) {
		return struct{}{}, withEntry(ctx, clean, func(e at.Entry) error { return newRemoval(e, clean, options).run(ctx) })
	})
	return report.PathError("unmount", clean, ExplainTimeout(ctx, clean, err))
}

// RemoveEntry is Remove for an entry of a directory that is open.
func RemoveEntry(ctx context.Context, e at.Entry, options Options) error {
	ctx, cancel := deadline.Default(ctx, deadline.Unmount+options.ForceAfter)
	defer cancel()
	_, err := at.Guard(ctx, &removals, e.Path, e, func(e at.Entry) (struct{}, error) {
		return struct{}{}, newRemoval(e, e.Path, options).run(ctx)
	})
	return report.PathError("unmount", e.Path, ExplainTimeout(ctx, e.Path, err))
}

// withEntry runs work on the entry at path, or confirms that the path is gone if its directory is.
func withEntry(ctx context.Context, path string, work func(at.Entry) error) error {
	e, err := at.Open(path)
	if errors.Is(err, unix.ENOENT) {
		resolved, mountID, err := at.Resolve(path)
		if err != nil {
			return err
		}
		return confirmAbsent(ctx, resolved, mountID)
	}
	if err != nil {
		return err
	}
	defer e.Close()
	return work(e)
}

// confirmAbsent checks a path that does not exist. It may only seem so, because another
// file system was mounted over an ancestor, or an earlier call may still be flushing its mount.
func confirmAbsent(ctx context.Context, path string, dirMount int) error {
	if err := awaitFlushes(ctx, path); err != nil {
		return err
	}
	if root, err := at.MountID(unix.AT_FDCWD, "/"); err == nil && root == dirMount {
		return nil // no ancestor is a mount point
	}
	table, err := mounttable.Read()
	if err != nil {
		return err
	}
	cover := table.ByID(dirMount)
	if cover == nil {
		return nil
	}
	for _, m := range table.Under(path) {
		// A mount on the same file system is one that somebody made after we looked.
		if table.Stack(m)[0].ParentID != dirMount && m.ParentID != dirMount {
			return fmt.Errorf("%s at %s is out of reach, because %s covers %s; unmount that first",
				m, report.Quote(m.Point), cover, report.Quote(cover.Point))
		}
	}
	return nil
}

// ExplainTimeout says what a call on path was waiting for when its context ended. Other errors pass unchanged.
func ExplainTimeout(ctx context.Context, path string, err error) error {
	var busy *report.BusyError
	if ctx.Err() == nil || !errors.Is(err, context.Cause(ctx)) || errors.As(err, &busy) || errors.Is(err, report.ErrPending) {
		return err
	}
	if isFlushing(path) {
		return fmt.Errorf("%w (%w)", report.ErrPending, err)
	}
	if deadline.Passed(err) && removals.BlockedFor(path) > 0 {
		return fmt.Errorf("the kernel has not answered; a file system on the way may be hung: %w", err)
	}
	return err
}
