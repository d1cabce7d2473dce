package volumepathhandler

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
	"github.com/unstick/unstick/mountutil"
)

func linkPath(mapPath, linkName string) (string, error) {
	dir, err := dirfd.Clean(mapPath)
	if err != nil {
		return "", fmt.Errorf("map path %s: %w", report.Quote(mapPath), err)
	}
	return dirfd.Join(dir, linkName), dirfd.CheckName("link", linkName)
}

// MapDevice makes mapPath/linkName show the device: by a bind of its node, or else by a symlink.
// A bind that is already there stays, since a loop device and a container may be using it.
func (VolumePathHandler) MapDevice(devicePath, mapPath, linkName string, bindMount bool) error {
	link, err := linkPath(mapPath, linkName)
	if err != nil {
		return err
	}
	if _, err := dirfd.Clean(devicePath); err != nil {
		return fmt.Errorf("device path %s: %w", report.Quote(devicePath), err)
	}
	if bindMount {
		return report.PathError("map a device to", link, bind(devicePath, link))
	}
	return report.PathError("map a device to", link, symlink(devicePath, link))
}

func bind(device, link string) error {
	mode, _ := typeOf(link) // if it cannot be looked at, it cannot be made either
	if mode&fs.ModeDevice != 0 {
		return nil
	}
	if mode&fs.ModeSymlink != 0 {
		// The bind would land on whatever it points to.
		if err := unix.Unlink(link); err != nil {
			return err
		}
	}
	if _, err := os.Stat(device); err != nil {
		return err
	}
	dir, _ := dirfd.Split(link)
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	if err := unix.Mknod(link, unix.S_IFREG|0o750, 0); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	if err := mountutil.NewWithoutSystemd("").Mount(device, link, "", []string{"bind"}); err != nil {
		return err
	}
	klog.Background().V(4).Info("Mapped a device", "device", device, "path", link)
	return nil
}

func symlink(device, link string) error {
	dir, _ := dirfd.Split(link)
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	// After a reboot the old link may name another device.
	if err := os.Remove(link); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Symlink(device, link)
}

// UnmapDevice undoes MapDevice. A map file that a loop device still holds gives a *mountutil.BusyError.
func (v VolumePathHandler) UnmapDevice(mapPath, linkName string, bindMount bool) error {
	link, err := linkPath(mapPath, linkName)
	if err != nil {
		return err
	}
	if !bindMount {
		if isLink, err := v.IsSymlinkExist(link); !isLink {
			return err
		}
	}
	return unmount.Remove(context.Background(), engine.Default(), link, unmount.Options{DelegateFor: mounter.DelegateFor(engine.Default(), nil)})
}

// RemoveMapPath removes a map directory with the plugin's files in it, and deletes nothing through a mount.
// While a pod still has a device mapped there, it fails and changes nothing. Any other mount is taken off.
func (v VolumePathHandler) RemoveMapPath(mapPath string) error {
	dir, err := dirfd.Clean(mapPath)
	if err != nil {
		return report.PathError("remove", mapPath, err)
	}
	// A listing through a mount could block, and keep it busy. If the directory cannot be listed, the walk says why.
	if bare, err := mountutil.NewWithoutSystemd("").IsLikelyNotMountPoint(dir); bare && err == nil {
		if refs, _ := v.GetDeviceBindMountRefs("", dir); len(refs) > 0 {
			return errStillMapped(refs[0])
		}
	}
	keepMaps := func(e dirfd.Entry) error {
		if info, err := dirfd.Stat(e.Dir, e.Name); err == nil && info.IsDevice() {
			return errStillMapped(e.Path)
		}
		return nil
	}
	return unmount.RemoveTree(context.Background(), engine.Default(), dir, unmount.TreeOptions{Keep: keepMaps})
}

func errStillMapped(path string) error {
	return report.PathError("remove", path, fmt.Errorf("%w: a device is still mapped there; unmap it first", unix.EBUSY))
}
