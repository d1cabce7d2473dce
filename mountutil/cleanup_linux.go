package mountutil

import (
	"context"
	"time"

	mount "k8s.io/mount-utils"

	own "github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

// forceAfter is the timeout of WithForce, whose caller gives none. It is well past what a slow server takes.
const forceAfter = 10 * time.Second

// Cleanup takes every mount off path, whether stacked, nested, hidden, dead or hung, and removes the mount point.
// After nil, the kernel lists no mount at or under path, and path does not exist.
//
// It deletes nothing but the mount point. If path is a symlink to a mount point, it unmounts that and removes the link,
// but it follows no link among a pod's own files. A mount in use gives a *BusyError, and so does a disk that is still
// in use after its last unmount. Files beneath the mount point give ErrNotEmpty. An unmount that is still flushing gives
// ErrPending, and so does the last mount of a FUSE daemon that is silent, for 2 minutes.
// Plain unmounts go through mounter, which may be nil. If ctx has no deadline, Cleanup takes at most 30 s,
// or 40 s with WithForce.
func Cleanup(ctx context.Context, path string, mounter Interface, opts ...CleanupOption) error {
	var chosen cleanupOptions
	for _, opt := range opts {
		opt(&chosen)
	}
	options := unmount.Options{Force: chosen.force, Observer: report.NewObserver(chosen.observe)}
	defer options.Observer.Stop()
	if chosen.force {
		options.ForceAfter = deadline.Share(ctx, forceAfter)
	}
	return own.Cleanup(ctx, engine.Default(), path, mounter, options, func() error { return mount.CleanupMountPoint(path, mounter, true) })
}

// CleanupMountPoint is Cleanup with upstream's arguments. Binds are always recognised,
// so extensiveMountPointCheck only decides what a fake mounter is asked.
func CleanupMountPoint(mountPath string, mounter Interface, extensiveMountPointCheck bool) error {
	return own.Cleanup(context.Background(), engine.Default(), mountPath, mounter, unmount.Options{}, func() error {
		return mount.CleanupMountPoint(mountPath, mounter, extensiveMountPointCheck)
	})
}

// CleanupMountWithForce is CleanupMountPoint, except that a mount goes as by WithForce once its server
// has answered nothing for umountTimeout, and for at least 2 s.
func CleanupMountWithForce(mountPath string, mounter MounterForceUnmounter, extensiveMountPointCheck bool, umountTimeout time.Duration) error {
	options := unmount.Options{Force: true, ForceAfter: max(umountTimeout, 0)}
	if _, ours := own.Own(mounter); !ours {
		options.DelegateFor = func(*mounttable.Mount) unmount.Delegate {
			return func(path string) error { return mounter.UnmountWithForce(path, umountTimeout) }
		}
	}
	return own.Cleanup(context.Background(), engine.Default(), mountPath, mounter, options, func() error {
		return mount.CleanupMountWithForce(mountPath, mounter, extensiveMountPointCheck, umountTimeout)
	})
}
