package dirfd

import (
	"bytes"
	"errors"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/features"
)

// MountID returns the ID of the mount that name leads to, or with an empty name that of dir itself.
// It does not follow a symlink, and asks nothing of a server.
func MountID(dir int, name string) (int, error) { return mountID(dir, name, 0, unix.O_NOFOLLOW) }

// TargetMountID is MountID for whatever a symlink or a link under /proc leads to.
func TargetMountID(path string) (int, error) {
	return mountID(unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW, 0)
}

// Not statx: 9p, and CIFS and Ceph on older kernels, pass it on to their servers whatever its flags say.
func mountID(dir int, name string, handleFlags, openFlags int) (int, error) {
	var id int32
	switch err := askForHandle(dir, name, unsafe.Pointer(&id), handleFlags); {
	case err == nil:
		return int(id), nil
	case errors.Is(err, unix.ENOENT):
		return 0, err
	}
	if name != "" {
		fd, err := openat(dir, name, unix.O_PATH|openFlags)
		if err != nil {
			return 0, err
		}
		defer Close(fd)
		dir = fd
	}
	var buffer [256]byte
	info, err := ReadHead("/proc/self/fdinfo/"+strconv.Itoa(dir), buffer[:])
	if err != nil {
		return 0, procError(err)
	}
	return MountIDIn(info)
}

// UniqueMountID is MountID for the ID that is never reused, which Linux has from 6.8 on.
func UniqueMountID(dir int, name string) (uint64, bool) {
	const handleUniqueID, handleOfAnyFile = 0x1, 0x200 // Linux 6.12
	var unique uint64
	if askForHandle(dir, name, unsafe.Pointer(&unique), handleUniqueID|handleOfAnyFile) == nil {
		return unique, true
	}
	// The file systems that would wait for a server have no file handles.
	if errors.Is(askForHandle(dir, name, unsafe.Pointer(new(int32)), 0), unix.EOPNOTSUPP) {
		return 0, false
	}
	var st unix.Statx_t
	err := unix.Statx(dir, name, CachedOnly|unix.AT_SYMLINK_NOFOLLOW, features.StatxMntIDUnique, &st)
	return st.Mnt_id, err == nil && st.Mask&features.StatxMntIDUnique != 0
}

// askForHandle leaves no room for the file handle, so that the kernel fills in only the mount's ID.
func askForHandle(dir int, name string, id unsafe.Pointer, flags int) error {
	if !features.Try(features.FileHandle) {
		return unix.ENOSYS
	}
	path, err := unix.BytePtrFromString(name)
	if err != nil {
		return err
	}
	var handle struct{ size, kind uint32 }
	_, _, errno := unix.Syscall6(unix.SYS_NAME_TO_HANDLE_AT, uintptr(dir), uintptr(unsafe.Pointer(path)),
		uintptr(unsafe.Pointer(&handle)), uintptr(id), uintptr(flags|unix.AT_EMPTY_PATH), 0)
	// Without a size, that errno is a server's answer to the lookup.
	if errno == 0 || errno == unix.EOVERFLOW && handle.size > 0 {
		return nil
	}
	return errno
}

// MountIDIn finds the mount ID in the text of a file in a process's fdinfo directory.
func MountIDIn(info []byte) (int, error) {
	_, rest, found := bytes.Cut(info, []byte("mnt_id:\t"))
	if !found {
		return 0, errors.New("a descriptor's fdinfo has no mount ID")
	}
	id, _, _ := bytes.Cut(rest, []byte("\n"))
	return strconv.Atoi(string(id))
}
