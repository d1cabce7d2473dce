package mounter

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/report"
)

// status is all that the queries ask about a path.
type status struct {
	exists, mountPoint bool
	// unlocated is why mountPoint is not known.
	unlocated error
	// probed is empty unless the path is a mount point.
	probed health.Result
}

// statusOf gives the errors of upstream's PathExists. A mount point whose server is slow or hung simply exists.
func statusOf(eng *engine.Engine, path string) (status, error) {
	found, err := lookUpPatiently(eng, path)
	switch {
	case os.IsNotExist(err):
		return status{}, nil
	case deadline.Passed(err):
		// Callers take false for "gone" without a look at the error.
		return status{exists: true}, err
	}
	s, limit := status{exists: true, mountPoint: found.mountPoint, unlocated: err}, serverLimit
	if s.mountPoint {
		// All binds of a file system share one probe, whereas a stat would block a thread for each.
		if s.probed, limit = probe(context.Background(), eng, found), deadline.Probe; s.probed.Health == report.Hung {
			return s, nil
		}
	}
	exists, err := askWithin(context.Background(), eng, limit, "mounter.PathExists", path, func() (bool, error) { return mount.PathExists(path) })
	if !deadline.Passed(err) {
		s.exists = exists
	} else if s.mountPoint {
		err = nil
	}
	return s, err
}

// PathExists is upstream's, with a deadline.
func PathExists(eng *engine.Engine, path string) (bool, error) {
	s, err := statusOf(eng, path)
	return s.exists, err
}

// IsLikelyNotMountPoint reports whether file is no mount point. It also recognises binds, and asks no server.
func (m *Mounter) IsLikelyNotMountPoint(file string) (bool, error) {
	found, err := lookUpPatiently(m.Engine, file)
	if err == nil && found.refusal != nil {
		return true, found.refusal
	}
	return !found.mountPoint, err
}

// IsMountPoint reports whether file is a mount point. It asks the mounted file system too,
// because drivers remount when that gives an error which IsCorruptedMnt accepts.
func (m *Mounter) IsMountPoint(file string) (bool, error) {
	s, err := statusOf(m.Engine, file)
	switch {
	case err != nil:
		return false, err
	case !s.exists:
		return false, fs.ErrNotExist
	case s.probed.Health == report.Dead:
		return false, corruption(file, s.probed)
	}
	return s.mountPoint, s.unlocated
}

// Exists reports whether path names a directory entry, without entering or waiting for a mount on it.
func Exists(eng *engine.Engine, path string) (bool, error) {
	return askWithin(context.Background(), eng, deadline.Probe, "mounter.Exists", path, func() (bool, error) {
		_, err := dirfd.MountID(unix.AT_FDCWD, filepath.Clean(path))
		switch {
		case path == "", errors.Is(err, unix.ENOENT):
			return false, nil
		case err == nil, errors.Is(err, unix.ESTALE):
			return true, nil
		}
		return false, &os.PathError{Op: "stat", Path: path, Err: err}
	})
}
