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
func OpenCovered(table *mounttable.Table, m *mounttable.Mount) (int, error) {
	return mountns.OpenInPrivateCopy(func() error { return unix.Chdir("/") }, func() (int, error) {
		for _, cover := range table.Covers(m) {
			if err := unix.Unmount(cover.Point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
				return -1, err
			}
		}
		fd, err := unix.Open(m.Point, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err == nil && !m.IsFileSystemOf(fd) {
			dirfd.Close(fd)
			return -1, errors.New("another mount is there now")
		}
		return fd, err
	})
}
