package evict

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mountns"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// OpenCovered returns a descriptor of a private copy of m, which the table lists and no path leads to.
// In a namespace of its own, it takes off the mounts that cover m.
func OpenCovered(table *mounttable.Table, m *mounttable.Mount) (fd int, err error) {
	err = mountns.OnSpareThread(func() error {
		if err := mountns.Unshare(); err != nil {
			return err
		}
		if err := mountns.Isolate(); err != nil {
			return err
		}
		// Its copies would otherwise keep their file systems alive for a moment after the thread has ended.
		defer unix.Unmount("/", unix.MNT_DETACH) //nolint:errcheck // they go with the thread in any case
		for _, cover := range table.Covers(m) {
			if err := unix.Unmount(cover.Point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
				return err
			}
		}
		if fd, err = unix.Open(m.Point, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
			return err
		}
		if !m.IsFileSystemOf(fd) {
			dirfd.Close(fd)
			return errors.New("another mount is there now")
		}
		return nil
	})
	return fd, err
}
