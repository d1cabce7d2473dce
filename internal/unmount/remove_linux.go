package unmount

import (
	"context"
	"errors"
	"fmt"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/internal/unmount/decide"
)

var (
	// ErrNotMounted means that Layer found no mount on the path.
	ErrNotMounted = decide.ErrNotMounted
	// ErrFilesBeneath ends an Ephemeral removal whose mounts can only go after the files beneath them.
	ErrFilesBeneath = decide.ErrFilesBeneath
)

// Any step can block, even a lookup, so a whole removal runs behind the deadline.
var removals deadline.Group[struct{}]

// Remove takes every mount off path, with their children, and removes the mount point.
// It deletes no file: those beneath the mount point give report.ErrNotEmpty.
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
	return guarded(ctx, e, options, func(ctx context.Context, e at.Entry) error {
		return confirmed(e, func(e at.Entry) error { return newRemoval(e, e.Path, options).run(ctx) })
	})
}

// removeInTree is RemoveEntry for a walk, which confirms its whole tree at the end.
func removeInTree(ctx context.Context, e at.Entry, options Options) error {
	return guarded(ctx, e, options, func(ctx context.Context, e at.Entry) error { return newRemoval(e, e.Path, options).run(ctx) })
}

func guarded(ctx context.Context, e at.Entry, options Options, work func(context.Context, at.Entry) error) error {
	ctx, cancel := deadline.Default(ctx, deadline.Unmount+options.ForceAfter)
	defer cancel()
	_, err := at.Guard(ctx, &removals, e.Path, e, func(e at.Entry) (struct{}, error) { return struct{}{}, work(ctx, e) })
	return report.PathError("unmount", e.Path, ExplainTimeout(ctx, e.Path, err))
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
		return fmt.Errorf("%w: %w", deadline.ErrAbandoned, err)
	}
	return err
}
