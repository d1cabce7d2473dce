package dirfd

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/features"
)

// OpenDir opens a directory for reading, by a relative path that stays on dir's mount.
// A mount on the way gives EXDEV, also a bind of the same file system. A symlink or a file gives ENOTDIR.
func OpenDir(dir int, path string) (int, error) {
	if features.Try(features.Openat2) {
		fd, err := unix.Openat2(dir, path, &unix.OpenHow{
			Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC,
			Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS,
		})
		if errors.Is(err, unix.ELOOP) {
			return -1, unix.ENOTDIR
		}
		if !features.Unavailable(err) && !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
	ours, err := MountID(dir, "")
	if err != nil {
		return -1, err
	}
	handle, err := Descend(dir, path, func(dir int, name string) (int, error) {
		// O_PATH asks nothing of a mounted file system, and the descriptor cannot change after the check.
		fd, err := openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW)
		if err != nil {
			return -1, err
		}
		id, err := MountID(fd, "")
		if err == nil && id != ours {
			err = unix.EXDEV
		}
		if err != nil {
			Close(fd)
			return -1, err
		}
		return fd, nil
	})
	if err != nil {
		return -1, err
	}
	defer Close(handle)
	return openat(handle, ".", unix.O_RDONLY|unix.O_DIRECTORY)
}

// Descend opens a relative path one name at a time, with step, and returns the last descriptor.
func Descend(dir int, path string, step func(dir int, name string) (int, error)) (int, error) {
	current := dir
	for name := range strings.SplitSeq(path, "/") {
		next, err := step(current, name)
		if current != dir {
			Close(current)
		}
		if err != nil {
			return -1, err
		}
		current = next
	}
	return current, nil
}

// StepInto is a step for Descend that enters mounts, sets off automounts, and gives ENOTDIR for a symlink.
func StepInto(dir int, name string) (int, error) {
	return openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_DIRECTORY)
}

// Dir is an open directory.
type Dir struct {
	FD    int
	Path  string
	Mount int
}

// Enter opens the entry as a directory. It fails as OpenDir does.
func (e Entry) Enter() (Dir, error) {
	fd, err := OpenDir(e.Dir, e.Name)
	return Dir{FD: fd, Path: e.Path, Mount: e.DirMount}, err
}

// OpenRoot opens a directory that the caller trusts, through any symlinks and mounts.
func OpenRoot(path string) (Dir, error) {
	fd, resolved, mountID, err := openResolved(path)
	return Dir{FD: fd, Path: resolved, Mount: mountID}, err
}

// Entry returns the entry with that name. It shares the directory's descriptor.
func (d Dir) Entry(name string) Entry {
	return Entry{Dir: d.FD, Name: name, Path: Join(d.Path, name), DirMount: d.Mount}
}

// Names lists the directory in order, without looking at any entry.
func (d Dir) Names() ([]string, error) {
	fd, err := openat(d.FD, ".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), d.Path)
	defer file.Close()
	names, err := file.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

// Close closes the directory.
func (d Dir) Close() { Close(d.FD) }
