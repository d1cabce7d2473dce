package dirfd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/features"
)

// Entry is a name in an open directory. It stays the same entry when an ancestor is renamed or swapped
// for a symlink, and holding it does not make a mount on it busy.
type Entry struct {
	Dir  int
	Name string
	// Path is where the entry was when Dir was opened, with symlinks resolved.
	Path string
	// DirMount is the ID of the mount that holds Dir, as the mount table lists it.
	DirMount int
}

// Open opens the directory of a path that has been through Clean. The entry itself need not exist.
func Open(path string) (Entry, error) {
	dir, name := Split(path)
	fd, resolved, mountID, err := openResolved(dir)
	if err != nil {
		return Entry{}, err
	}
	return Entry{Dir: fd, Name: name, Path: Join(resolved, name), DirMount: mountID}, nil
}

// Nearest opens the deepest directory above path that exists, and returns path with that one's symlinks resolved.
func Nearest(path string) (nearest Dir, resolved string, err error) {
	for dir, _ := Split(path); ; dir, _ = Split(dir) {
		nearest, err := OpenRoot(dir)
		if !errors.Is(err, unix.ENOENT) || dir == "/" {
			return nearest, Join(nearest.Path, path[len(dir):]), err
		}
	}
}

// Resolve returns path with the symlinks of its directory resolved, as far as that directory exists.
func Resolve(path string) (string, error) {
	nearest, resolved, err := Nearest(path)
	if err != nil {
		return "", err
	}
	nearest.Close()
	return resolved, nil
}

func openResolved(dir string) (fd int, resolved string, mountID int, err error) {
	if fd, resolved = openLiteral(dir), dir; fd < 0 {
		if fd, err = openat(unix.AT_FDCWD, dir, unix.O_PATH|unix.O_DIRECTORY); err != nil {
			return -1, "", 0, err
		}
		resolved, err = pathOf(fd)
	}
	if err == nil {
		mountID, err = MountID(fd, "")
	}
	if err != nil {
		Close(fd)
		return -1, "", 0, err
	}
	return fd, resolved, mountID, nil
}

// openLiteral opens a directory whose path needs no resolving, or returns -1. That spares a look under /proc.
func openLiteral(dir string) int {
	if !features.Try(features.Openat2) || !filepath.IsAbs(dir) || filepath.Clean(dir) != dir {
		return -1
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1
	}
	return fd
}

// pathOf returns the path of an open file.
func pathOf(fd int) (string, error) {
	path, err := os.Readlink(ProcPath(fd))
	if err != nil {
		return "", procError(err)
	}
	return path, nil
}

// procError hides the errno, so that a missing /proc never reads as "the path is already gone".
func procError(err error) error {
	return fmt.Errorf("/proc must be mounted and readable: %s", err.Error())
}

// ProcPath returns a path that leads to the open file, for the system calls that take no descriptor.
func ProcPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// ProcPath returns a short path that leads to the entry, however deep it lies.
func (e Entry) ProcPath() string { return ProcPath(e.Dir) + "/" + e.Name }

// Close closes the entry's directory.
func (e Entry) Close() { Close(e.Dir) }

// Close closes a descriptor through which nothing was written, so that a failure loses nothing.
func Close(fd int) { _ = unix.Close(fd) }

// Dup returns a second descriptor for the same open file.
func Dup(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

// Mounted returns the ID of the mount that the entry leads to, and whether that is mounted on the entry.
// A mount that is hidden by another, over an ancestor, does not show here.
func (e Entry) Mounted() (id int, mounted bool, err error) {
	if id, err = MountID(e.Dir, e.Name); err != nil || id == e.DirMount {
		return id, false, err
	}
	// In a private view of the directory, its mount is not the one that the table lists.
	dirMount, err := MountID(e.Dir, "")
	return id, err == nil && id != dirMount, err
}

// Remove removes a file or an empty directory. It fails with EBUSY if this namespace has a mount on it.
func (e Entry) Remove() error {
	err := Unlink(e.Dir, e.Name, unix.AT_REMOVEDIR)
	if errors.Is(err, unix.ENOTDIR) {
		err = Unlink(e.Dir, e.Name, 0)
	}
	return e.Explain(err)
}

// MakeMountPoint makes the entry, as a directory or as an empty file. A regular file takes a bind of any kind of file.
func (e Entry) MakeMountPoint(asFile bool) error {
	if asFile {
		return unix.Mknodat(e.Dir, e.Name, unix.S_IFREG|0o640, 0)
	}
	return unix.Mkdirat(e.Dir, e.Name, 0o750)
}

// Unlink is unlinkat, repeated when a signal interrupts it.
func Unlink(dir int, name string, flags int) error {
	for {
		if err := unix.Unlinkat(dir, name, flags); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// Guarded runs work on the entry as a guarded call. The work gets a descriptor of its own,
// since the caller's may be closed and its number reused while the work is still blocked.
func (e Entry) Guarded(ctx context.Context, guard *deadline.Guard, op deadline.Op, work func(Entry) error) error {
	return guard.RunPrepared(ctx, op, e.Path, func() func() error {
		var err error
		if e.Dir, err = Dup(e.Dir); err != nil {
			return func() error { return err }
		}
		return func() error {
			defer e.Close()
			return work(e)
		}
	})
}

// Follow returns the absolute path, free of symlinks, that any path leads to.
// Unlike filepath.EvalSymlinks, it does not wait for a file system that is mounted there.
func Follow(path string) (string, error) {
	fd, err := openat(unix.AT_FDCWD, path, unix.O_PATH)
	if err != nil {
		return "", err
	}
	defer Close(fd)
	resolved, err := pathOf(fd)
	// The kernel marks a bind whose source was deleted, although its mount point is still there.
	unmarked, marked := strings.CutSuffix(resolved, " (deleted)")
	if !marked {
		return resolved, err
	}
	// A file can have such a name too.
	id, err := MountID(fd, "")
	if named, missing := MountID(unix.AT_FDCWD, resolved); missing == nil && named == id {
		return resolved, err
	}
	return unmarked, err
}
