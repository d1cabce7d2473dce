package mounter

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

// Cleanup runs the unmount loop on path. Where the kernel shows no mount, a foreign mounter may be a fake
// that believes in one, so askUpstream first asks it just as upstream's helper would.
func Cleanup(ctx context.Context, eng *engine.Engine, path string, mounter mount.Interface, options unmount.Options, askUpstream func() error) error {
	if options.DelegateFor == nil {
		options.DelegateFor = DelegateFor(eng, mounter)
	}
	options.FollowLink = !options.SubPath
	clean, badPath := dirfd.Clean(path)
	// Drivers' unit tests give relative paths to their fakes.
	relative := errors.Is(badPath, dirfd.ErrRelative)
	if _, own := Own(mounter); own || badPath != nil && !relative || ctx.Err() != nil || !isBare(ctx, eng, path) {
		return unmount.Remove(ctx, eng, path, options)
	}
	limited, cancel := eng.WithDefaultTimeout(ctx, deadline.Unmount+options.ForceAfter)
	defer cancel()
	err := eng.Run(limited, "mounter.Cleanup", path, askUpstream)
	switch {
	case err != nil && limited.Err() != nil:
		return report.PathError("unmount", path, unmount.ExplainTimeout(limited, eng, cmp.Or(clean, path), err))
	case relative, err != nil && !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENOTEMPTY):
		return err
	}
	// The loop has the last word: there may be a hidden mount, which upstream cannot see.
	return unmount.Remove(ctx, eng, path, options)
}

// isBare reports whether path is absent, or leads to no mount point. Upstream's helper would follow a symlink to one.
func isBare(ctx context.Context, eng *engine.Engine, path string) bool {
	found, err := lookUp(ctx, eng, path)
	return errors.Is(err, unix.ENOENT) || err == nil && !found.mountPoint
}
