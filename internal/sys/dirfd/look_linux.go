package dirfd

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/features"
)

// CachedOnly holds the statx flags for a look that never waits: a hung server blocks stat,
// so ask only for what the kernel has cached, and set off no automount.
const CachedOnly = unix.AT_STATX_DONT_SYNC | unix.AT_NO_AUTOMOUNT | unix.AT_EMPTY_PATH

// ReadHead reads the start of a file in /proc into buffer, with fewer system calls than os.ReadFile.
func ReadHead(path string, buffer []byte) ([]byte, error) {
	return ReadHeadAt(unix.AT_FDCWD, path, buffer)
}

// ReadHeadAt is ReadHead for a name in an open directory.
func ReadHeadAt(dir int, path string, buffer []byte) ([]byte, error) {
	fd, err := openat(dir, path, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer Close(fd)
	n, err := unix.Read(fd, buffer)
	return buffer[:max(n, 0)], err
}

// Identity tells one file from another. The time of birth tells a file from a later one with its inode number.
type Identity struct {
	Dev, Ino uint64
	born     unix.StatxTimestamp
}

// Info is what the kernel has cached about a file.
type Info struct {
	Identity
	// Type is one of the S_IFMT values.
	Type uint32
	// Rdev is the number of the device, if the file is one.
	Rdev uint64
	// Attributes holds the STATX_ATTR flags. It is 0 where statx is denied.
	Attributes uint64
}

// IsDevice reports whether the file is a block or character device.
func (i Info) IsDevice() bool { return i.Type == unix.S_IFBLK || i.Type == unix.S_IFCHR }

// Stat describes name, or with an empty name dir itself. It does not follow a symlink.
// Only where statx is denied can it wait for a mounted file system.
func Stat(dir int, name string) (Info, error) { return stat(dir, name, unix.AT_SYMLINK_NOFOLLOW) }

// StatTarget is Stat for whatever a symlink or a link under /proc leads to.
func StatTarget(path string) (Info, error) { return stat(unix.AT_FDCWD, path, 0) }

func stat(dir int, name string, flags int) (Info, error) {
	var x unix.Statx_t
	err := unix.Statx(dir, name, CachedOnly|flags, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_BTIME, &x)
	if !features.Unavailable(err) {
		return Info{
			Identity:   Identity{Dev: unix.Mkdev(x.Dev_major, x.Dev_minor), Ino: x.Ino, born: x.Btime},
			Type:       uint32(x.Mode) & unix.S_IFMT,
			Rdev:       unix.Mkdev(x.Rdev_major, x.Rdev_minor),
			Attributes: x.Attributes,
		}, err
	}
	var st unix.Stat_t
	err = unix.Fstatat(dir, name, &st, unix.AT_NO_AUTOMOUNT|unix.AT_EMPTY_PATH|flags)
	return Info{Identity: Identity{Dev: st.Dev, Ino: st.Ino}, Type: st.Mode & unix.S_IFMT, Rdev: st.Rdev}, err
}

func openat(dir int, name string, flags int) (int, error) {
	for {
		if fd, err := unix.Openat(dir, name, flags|unix.O_CLOEXEC, 0); !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}
