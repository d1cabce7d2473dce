package unstick

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/unstick/unstick/mountutil"
	"k8s.io/klog/v2"
	"k8s.io/mount-utils"
)

// DropBrokenMount removes a pod's mount if it is dead or stays silent, since a driver that looks at it would fail or
// block. The driver is still called afterwards. A mount that is slow or gives errors may have a daemon with unwritten
// data, which only the driver knows how to save.
func DropBrokenMount(mounter mount.Interface, dir, driver string) {
	if !Enabled || isSymlink(dir) {
		return
	}
	logger := klog.Background().WithValues("path", dir, "driver", driver)
	removed, err := mountutil.CleanupBroken(dir, mounter)
	if err != nil {
		logger.Error(err, "Leaving a mount that may be broken to its driver")
	}
	if !removed {
		return
	}
	logger.Info("Removed a broken mount before calling its driver")
	// The driver then finds what it finds after a reboot. Some take a missing target for an error.
	if err := os.Mkdir(dir, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		logger.Error(err, "Could not put back the mount point")
	}
}

// RemoveMountPoint is mountutil.Cleanup, except that of a symlink it removes only the link. Some drivers publish
// a volume as a link to a staged or shared mount, which other pods still use.
func RemoveMountPoint(mounter mount.Interface, path string) error {
	if isSymlink(path) {
		return os.Remove(path)
	}
	return mountutil.Cleanup(context.Background(), path, mounter)
}

// isSymlink does not use lstat, which would wait for a file system that is mounted on path.
func isSymlink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

// IsBare is IsLikelyNotMountPoint for a teardown: a file system that has failed counts as mounted, and is no error.
func IsBare(mounter mount.Interface, path string) (bool, error) {
	bare, err := mounter.IsLikelyNotMountPoint(path)
	if mountutil.IsCorruptedMnt(err) {
		return false, nil
	}
	return bare, err
}

// FindEntry is os.Stat for a caller who only asks whether path exists. It does not enter a mount there.
func FindEntry(path string) (found bool, err error) {
	if found, err = mountutil.Exists(path); err == nil && !found {
		err = &fs.PathError{Op: "stat", Path: path, Err: fs.ErrNotExist}
	}
	return found, err
}
