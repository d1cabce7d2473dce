//go:build !linux

package mountutil

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/sys/report"
)

// Mounter is upstream's.
type Mounter = mount.Mounter

// New returns upstream's mounter.
func New(mounterPath string) Interface { return mount.New(mounterPath) }

// NewExec returns upstream's mounter.
func NewExec(mounterPath string) Interface { return mount.New(mounterPath) }

// PathExists is upstream's.
func PathExists(path string) (bool, error) { return mount.PathExists(path) }

// Exists reports whether path names a directory entry. It does not follow a symlink.
func Exists(path string) (bool, error) {
	_, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// GetDeviceNameFromMount is upstream's.
func GetDeviceNameFromMount(mounter Interface, mountPath string) (string, int, error) {
	return mount.GetDeviceNameFromMount(mounter, mountPath)
}

// Cleanup is upstream's CleanupMountPoint. The options have no effect.
func Cleanup(ctx context.Context, path string, mounter Interface, _ ...CleanupOption) error {
	if ctx.Err() != nil {
		return report.PathError("unmount", path, context.Cause(ctx))
	}
	if mounter == nil {
		mounter = New("")
	}
	return mount.CleanupMountPoint(path, mounter, true)
}

// CleanupMountPoint is upstream's.
func CleanupMountPoint(mountPath string, mounter Interface, extensiveMountPointCheck bool) error {
	return mount.CleanupMountPoint(mountPath, mounter, extensiveMountPointCheck)
}

// CleanupMountWithForce is upstream's.
func CleanupMountWithForce(mountPath string, mounter MounterForceUnmounter, extensiveMountPointCheck bool, umountTimeout time.Duration) error {
	return mount.CleanupMountWithForce(mountPath, mounter, extensiveMountPointCheck, umountTimeout)
}

// Probe needs Linux.
func Probe(_ context.Context, path string) (Health, error) {
	return Unknown, report.PathError("probe", path, errors.ErrUnsupported)
}

// DeviceReleased needs Linux.
func DeviceReleased(device string) (bool, error) {
	return false, report.PathError("check", device, errors.ErrUnsupported)
}

// Stats needs Linux.
func Stats(_ context.Context, path string) (Usage, error) {
	return Usage{Health: Unknown}, report.PathError("measure", path, errors.ErrUnsupported)
}

// Abort needs Linux.
func Abort(_ context.Context, path string) error {
	return report.PathError("abort", path, errors.ErrUnsupported)
}

// CleanupBroken needs Linux.
func CleanupBroken(path string, _ Interface) (bool, error) {
	return false, report.PathError("probe", path, errors.ErrUnsupported)
}
