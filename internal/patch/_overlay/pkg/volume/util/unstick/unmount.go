package unstick

import (
	"context"
	"io/fs"
	"os"

	"github.com/unstick/unstick/mountutil"
	"k8s.io/klog/v2"
	"k8s.io/mount-utils"
)

// DropBrokenMount removes a pod's mount if it is dead or hung, since a driver
// that looks at it would fail or block. The driver is still called afterwards.
func DropBrokenMount(mounter mount.Interface, dir, driver string) {
	if !Enabled {
		return
	}
	ctx := context.Background()
	// Whatever the probe cannot tell is left to the driver.
	if health, _ := mountutil.Probe(ctx, dir); health != mountutil.Dead && health != mountutil.Hung {
		return
	}
	logger := klog.Background().WithValues("path", dir, "driver", driver)
	if err := mountutil.Cleanup(ctx, dir, mounter); err != nil {
		logger.Error(err, "Leaving a broken mount to its driver")
		return
	}
	logger.Info("Removed a broken mount before calling its driver")
	// The driver then finds what it finds after a reboot. Some take a missing target for an error.
	if err := os.Mkdir(dir, 0o750); err != nil {
		logger.Error(err, "Could not put back the mount point")
	}
}

// IsBare is IsLikelyNotMountPoint for a teardown, to which a file system that has failed is just a mount.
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
