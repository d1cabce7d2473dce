package unmount

import (
	"context"
	"errors"

	"github.com/unstick/unstick/internal/at"
)

// RemoveTreeEntry is RemoveTree for an entry deep in a workload's directory, whose path cannot be trusted.
func RemoveTreeEntry(ctx context.Context, e at.Entry, options TreeOptions) error {
	t := &tree{TreeOptions: options, given: e.Path}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go t.watch(ctx, cancel)
	_, err := at.Guard(ctx, &treeRemovals, e.Path, e, func(e at.Entry) (struct{}, error) {
		if err := t.remove(ctx, e); err != nil {
			return struct{}{}, err
		}
		return struct{}{}, awaitFlushes(ctx, e.Path)
	})
	return err
}

// BlockedByFiles reports whether an Ephemeral removal failed because the files beneath the mount have to go first.
func BlockedByFiles(err error) bool { return errors.Is(err, errFilesBeneath) }
