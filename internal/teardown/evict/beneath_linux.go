package evict

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/sys/mountns"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Uncovered returns the same entry in a private view of its directory, in which nothing is mounted on it.
// That shows the files that lie beneath its mounts. The caller closes the result.
func Uncovered(e dirfd.Entry) (dirfd.Entry, error) {
	view := e
	var err error
	if features.Try(features.OpenTree) {
		// A clone that is not recursive has none of the directory's mounts.
		view.Dir, err = unix.OpenTree(e.Dir, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
		if err == nil {
			return view, nil
		}
	}
	view.Dir, err = mountns.OpenInPrivateCopy(func() error { return unix.Fchdir(e.Dir) }, func() (int, error) { return uncover(e.Name) })
	if err != nil {
		return dirfd.Entry{}, fmt.Errorf("look beneath the mount: %w", err)
	}
	return view, nil
}

// uncover detaches all mounts from a name in the working directory, and opens that directory. The thread is in a private namespace.
func uncover(name string) (int, error) {
	// A directory outside our root, or in another namespace, is on a mount that has not been made private.
	id, idErr := dirfd.MountID(unix.AT_FDCWD, ".")
	mounts, err := mounttable.ReadFile(mounttable.OwnInfo)
	if err = errors.Join(idErr, err); err != nil {
		return -1, err
	}
	if mounttable.NewTable(mounts).ByID(id) == nil {
		return -1, errors.New("its directory's mount is not in this process's mount table")
	}
	for err == nil {
		err = unix.Unmount(name, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	if !errors.Is(err, unix.EINVAL) {
		return -1, err
	}
	return unix.Open(".", unix.O_PATH|unix.O_CLOEXEC, 0)
}
