package unmount

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

// A wrapper around our mounter calls Layer from within Remove, which it must not wait for.
var (
	layerRemovals deadline.Group[struct{}]
	layerFlushing flushes
)

// Layer is umount(8) with a deadline: it gives the top layer at path one plain unmount, wherever
// that propagates to. It follows symlinks, and leaves the mount point. A busy layer is detached on the same proof as Remove needs.
func Layer(ctx context.Context, path string, options Options) error {
	ctx, cancel := deadline.Default(ctx, deadline.Unmount+options.ForceAfter)
	defer cancel()
	options.progress = new(progress)
	_, err := layerRemovals.Do(ctx, path, func() (struct{}, error) {
		resolved, err := dirfd.Follow(path)
		if errors.Is(err, unix.ESTALE) {
			resolved, err = path, nil // the mount itself gave that, so the path is no symlink
		}
		if err == nil {
			resolved, err = dirfd.Clean(resolved)
		}
		if err != nil {
			return struct{}{}, err
		}
		e, err := dirfd.Open(resolved)
		if err != nil {
			return struct{}{}, err
		}
		defer e.Close()
		r := newRemoval(e, resolved, options)
		r.flushes, r.policy.OneLayer = &layerFlushing, true
		err = r.run(ctx)
		if err == nil || errors.Is(err, ErrNotMounted) {
			err = cmp.Or(layerFlushing.wait(ctx, resolved), err)
		}
		return struct{}{}, err
	})
	return report.PathError("unmount", path, options.explainTimeout(ctx, path, err))
}
