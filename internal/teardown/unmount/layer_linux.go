package unmount

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
)

// Layer is umount(8) with a deadline: it gives the top layer at path one plain unmount, wherever
// that propagates to. It follows symlinks, and leaves the mount point. A busy layer is detached on the same proof as Remove needs.
func Layer(ctx context.Context, eng *engine.Engine, path string, options Options) error {
	ctx, cancel := eng.WithDefaultTimeout(ctx, deadline.Unmount+options.ForceAfter)
	defer cancel()
	options.progress = new(progress)
	// A wrapper around our mounter calls Layer from within Remove, so the two must not wait for each other.
	err := eng.Run(ctx, "unmount.Layer", path, func() error {
		resolved, err := dirfd.Follow(path)
		if errors.Is(err, unix.ESTALE) {
			resolved, err = path, nil // the mount itself gave that, so the path is no symlink
		}
		if err == nil {
			resolved, err = dirfd.Clean(resolved)
		}
		if err != nil {
			return err
		}
		e, err := dirfd.Open(resolved)
		if err != nil {
			return err
		}
		defer e.Close()
		r := newRemoval(eng, e, resolved, options)
		r.flushes, r.policy.OneLayer = &eng.LayerFlushes, true
		err = r.run(ctx)
		if err == nil || errors.Is(err, ErrNotMounted) {
			err = cmp.Or(eng.LayerFlushes.Wait(ctx, resolved), err)
		}
		return err
	})
	return report.PathError("unmount", path, options.explainTimeout(ctx, eng, path, err))
}
