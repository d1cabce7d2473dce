package evict

import (
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mountns"
)

// UnmountLowest takes the lowest layer from under the stack on an entry, in every view of its shared directory.
// The layers above slide down. It is an ordinary unmount with those flags: it gives EBUSY if a copy is in use,
// and reaches nothing but this entry.
//
// No path leads to a covered layer, so it makes one, in a namespace of its own. A recursive bind leaves out what is
// unbindable, so each bind of the directory can have one layer fewer than the last, and is still a peer of the real one.
func UnmountLowest(e dirfd.Entry, flags int) error {
	return mountns.OnSpareThread(func() error {
		// unshare moves the working directory to the new namespace's copy of its mount, and no descriptor.
		if err := unix.Fchdir(e.Dir); err != nil {
			return err
		}
		if err := mountns.Unshare(); err != nil {
			return err
		}
		// Its copies would otherwise keep their file systems alive for a moment after the thread has ended.
		defer func() {
			if mountns.Isolate() == nil {
				_ = unix.Unmount("/", unix.MNT_DETACH)
			}
		}()
		view, err := viewWithOneLayer(e.Name)
		if err != nil {
			// Without its errno, which must not read as the kernel's word on the mount.
			return fmt.Errorf("reach the lowest layer: %s", err.Error())
		}
		return unix.Unmount(view+"/"+e.Name, unix.UMOUNT_NOFOLLOW|flags)
	})
}

// The views need a place from which nothing propagates, and /proc is a mount point wherever this library works.
const scratch = "/proc"

// More than any stack that is unmounted in this way.
const mostViews = 128

// viewWithOneLayer returns a bind of the working directory in which only the lowest layer is mounted on name.
func viewWithOneLayer(name string) (string, error) {
	if err := unix.Mount("", scratch, "", unix.MS_PRIVATE, ""); err != nil {
		return "", err
	}
	if err := unix.Mount("tmpfs", scratch, "tmpfs", 0, ""); err != nil {
		return "", err
	}
	last, view := "", "."
	for i := range mostViews {
		// It gives EINVAL for what is no mount point.
		if err := unix.Mount("", view+"/"+name, "", unix.MS_UNBINDABLE, ""); errors.Is(err, unix.EINVAL) && last != "" {
			return last, nil
		} else if err != nil {
			return "", err
		}
		last, view = view, scratch+"/"+strconv.Itoa(i)
		if err := unix.Mkdir(view, 0o700); err != nil {
			return "", err
		}
		if err := unix.Mount(last, view, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return "", err
		}
	}
	return "", errors.New("it has too many layers")
}
