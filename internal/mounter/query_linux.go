package mounter

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/report"
)

var (
	existenceChecks = deadline.Group[bool]{ReadOnly: true}
	entryChecks     = deadline.Group[bool]{ReadOnly: true}
	lookups         = deadline.Group[lookup]{ReadOnly: true}
)

// briefly waits for a question about path as long as a probe would. Its timeout is no *os.PathError,
// so that it satisfies neither os.IsNotExist nor IsCorruptedMnt: a slow server is not a broken one.
func briefly[T bool | lookup](ctx context.Context, group *deadline.Group[T], path string, ask func() (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, deadline.Probe)
	defer cancel()
	answer, err := group.Do(ctx, path, ask)
	if deadline.Passed(err) {
		err = fmt.Errorf("%s gave no answer within %v; its file system may be hung: %w", report.Quote(path), deadline.Probe, err)
	}
	return answer, err
}

// PathExists is upstream's, with a deadline.
func PathExists(path string) (bool, error) {
	exists, err := briefly(context.Background(), &existenceChecks, path, func() (bool, error) { return mount.PathExists(path) })
	// Callers take false for "gone" without a look at the error.
	return exists || deadline.Passed(err), err
}

// lookup is where a path leads.
type lookup struct {
	resolved   string
	mountPoint bool
}

// lookUp never waits for a file system that is mounted at path, only for one that the path leads through.
func lookUp(ctx context.Context, path string) (lookup, error) {
	return briefly(ctx, &lookups, path, func() (lookup, error) {
		resolved, err := at.Follow(path)
		if err != nil || resolved == "/" {
			return lookup{resolved: resolved, mountPoint: err == nil}, err
		}
		own, err := at.MountID(unix.AT_FDCWD, resolved)
		if err != nil {
			return lookup{}, err
		}
		parent, err := at.MountID(unix.AT_FDCWD, filepath.Dir(resolved))
		return lookup{resolved: resolved, mountPoint: err == nil && own != parent}, err
	})
}

// IsLikelyNotMountPoint reports whether file is no mount point. It also recognises binds,
// and never waits for the mounted file system.
func (*Mounter) IsLikelyNotMountPoint(file string) (bool, error) {
	found, err := lookUp(context.Background(), file)
	return !found.mountPoint, err
}

// IsMountPoint reports whether file is a mount point. It asks the mounted file system too,
// because drivers remount when that gives an error which IsCorruptedMnt accepts.
func (*Mounter) IsMountPoint(file string) (bool, error) {
	exists, err := PathExists(file)
	if err != nil {
		return false, err
	}
	if !exists {
		return false, fs.ErrNotExist
	}
	found, err := lookUp(context.Background(), file)
	if os.IsNotExist(err) {
		return false, fs.ErrNotExist
	}
	return found.mountPoint, err
}

// Exists reports whether path names a directory entry, without entering or waiting for a mount on it.
func Exists(path string) (bool, error) {
	return briefly(context.Background(), &entryChecks, path, func() (bool, error) {
		_, err := at.MountID(unix.AT_FDCWD, filepath.Clean(path))
		switch {
		case path == "", errors.Is(err, unix.ENOENT):
			return false, nil
		case err == nil, errors.Is(err, unix.ESTALE):
			return true, nil
		}
		return false, &os.PathError{Op: "stat", Path: path, Err: err}
	})
}
