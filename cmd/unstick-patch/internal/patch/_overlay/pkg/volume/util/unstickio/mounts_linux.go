package unstickio

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/unstick/unstick/mountutil"
	"golang.org/x/sys/unix"
)

// mountTable returns an empty table if it cannot be read. Every mount point then counts as foreign, and a mount in which a
// call has blocked as still there.
func mountTable() []mountutil.MountInfo {
	table, _ := mountutil.ParseMountInfo("/proc/self/mountinfo")
	return table
}

// mountsOnTheWay identifies the mounts that path's text leads through.
func mountsOnTheWay(path string) string {
	var mounts strings.Builder
	for _, m := range mountTable() {
		if mountutil.PathWithinBase(path, m.MountPoint) {
			fmt.Fprintf(&mounts, "%d %d:%d,", m.ID, m.Major, m.Minor)
		}
	}
	return mounts.String()
}

// isForeignMount reports whether the entry name in dir has a mount that is no part of the volume. It makes no call into
// that mount, which may be hung.
func isForeignMount(dir *os.File, name string) bool {
	if !isMountPoint(dir, name) {
		return false
	}
	// The table has the path without symlinks.
	resolved, err := os.Readlink(fmt.Sprint("/proc/self/fd/", dir.Fd()))
	return err != nil || !onlyShowsItsParent(mountTable(), filepath.Join(resolved, name))
}

func isMountPoint(dir *os.File, name string) bool {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV}
	fd, err := unix.Openat2(int(dir.Fd()), name, &how)
	switch {
	case err == nil:
		_ = unix.Close(fd) // nothing was written
		return false
	case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EPERM):
		return isMountPointWithoutOpenat2(dir, name)
	}
	// The walk meets any other error again, and reports it.
	return errors.Is(err, unix.EXDEV)
}

// isMountPointWithoutOpenat2 is for Linux before 5.6, where an exact answer is slow. A file on the directory's own device
// is taken to be no mount point.
func isMountPointWithoutOpenat2(dir *os.File, name string) bool {
	const cached = unix.AT_STATX_DONT_SYNC | unix.AT_NO_AUTOMOUNT | unix.AT_SYMLINK_NOFOLLOW | unix.AT_EMPTY_PATH
	var own, parent unix.Statx_t
	if unix.Statx(int(dir.Fd()), name, cached, unix.STATX_TYPE, &own) == nil && unix.Statx(int(dir.Fd()), "", cached, 0, &parent) == nil {
		sameDevice := own.Dev_major == parent.Dev_major && own.Dev_minor == parent.Dev_minor
		if kind := own.Mode & unix.S_IFMT; kind == unix.S_IFLNK || kind != unix.S_IFDIR && sameDevice {
			return false
		}
	}
	bare, err := new(mountutil.Mounter).IsLikelyNotMountPoint(filepath.Join(dir.Name(), name))
	return !bare || mountutil.IsCorruptedMnt(err)
}

// onlyShowsItsParent reports whether each mount at point shows a part of the volume that it is in.
func onlyShowsItsParent(table []mountutil.MountInfo, point string) bool {
	found := false
	for _, m := range table {
		if m.MountPoint != point {
			continue
		}
		found = slices.ContainsFunc(table, func(parent mountutil.MountInfo) bool {
			return parent.ID == m.ParentID && (isSelfBind(m, parent) || isServersSubmount(m, parent))
		})
		if !found {
			return false
		}
	}
	return found
}

// isSelfBind reports whether m shows the very directory that it covers.
func isSelfBind(m, parent mountutil.MountInfo) bool {
	covered := filepath.Join(parent.Root, strings.TrimPrefix(m.MountPoint, parent.MountPoint))
	return m.Major == parent.Major && m.Minor == parent.Minor && m.Root == covered
}

// isServersSubmount reports whether the client mounted m by itself, because the server has another file system there.
func isServersSubmount(m, parent mountutil.MountInfo) bool {
	return slices.Contains([]string{"nfs", "nfs4", "cifs", "smb3"}, m.FsType) && parent.FsType == m.FsType &&
		strings.HasPrefix(m.Source, strings.TrimSuffix(parent.Source, "/")+"/")
}
