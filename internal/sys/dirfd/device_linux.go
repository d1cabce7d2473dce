package dirfd

import "golang.org/x/sys/unix"

// TargetDevice returns the number of the file system that a link under /proc leads into, also if no table lists its mount.
// It asks for no attribute, which is the one question that another user's FUSE mount answers.
func TargetDevice(path string) (uint64, error) {
	var x unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, CachedOnly, 0, &x)
	return unix.Mkdev(x.Dev_major, x.Dev_minor), err
}
