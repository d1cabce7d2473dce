package loop

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Manager does what needs more than sysfs: it finds a file's loop devices, and attaches and detaches them.
type Manager struct {
	guard   *deadline.Guard
	mounts  *mounttable.Reader
	holders *holders.Scanner
}

// NewManager returns a Manager.
func NewManager(guard *deadline.Guard, mounts *mounttable.Reader, holders *holders.Scanner) *Manager {
	return &Manager{guard: guard, mounts: mounts, holders: holders}
}

// File is a file that loops may be attached to, such as a pod's map file. It need not exist any more.
type File struct {
	// Path has its symlinks resolved.
	Path  string
	given string
	stamp string
	loops *Manager
}

// LostFile stands for the files of all loops that have lost their paths.
func (l *Manager) LostFile() File { return File{Path: "/", loops: l} }

// Locate identifies the file at a path that has been through dirfd.Clean. It follows symlinks, as losetup does.
func (l *Manager) Locate(path string) (File, error) {
	given := path
	// EvalSymlinks alone would wait for a hung mount on the path.
	if info, _ := dirfd.Stat(unix.AT_FDCWD, path); info.Type == unix.S_IFLNK {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			path = target
		}
	}
	resolved, err := dirfd.Resolve(path)
	if err != nil {
		return File{}, err
	}
	dir, name := dirfd.Split(resolved)
	place, err := l.placeOf(dir)
	return File{Path: resolved, given: given, stamp: stamp(place, name), loops: l}, err
}

// placeOf takes a resolved directory, which may be gone.
func (l *Manager) placeOf(dir string) (mounttable.Place, error) {
	for existing := dir; ; existing, _ = dirfd.Split(existing) {
		m, err := l.mounts.RecallAround(existing)
		if err == nil {
			return m.PlaceOf(dir), nil
		}
		if !errors.Is(err, unix.ENOENT) || existing == "/" {
			return mounttable.Place{}, err
		}
	}
}

// Match is a loop device that is certainly a file's.
type Match struct {
	Device
	// Current says that it holds the file that is at the path now, and not one that was there before.
	Current bool
	status  Status
}

// Find returns the loops that are certainly the file's, and those that nothing ties to any file.
func (f File) Find(ctx context.Context) (matches []Match, unclaimed []Device, err error) {
	devices, err := List()
	if err != nil {
		return nil, nil, err
	}
	for _, device := range devices {
		// Opening a device can delay its owner's detach, so only a candidate is asked.
		if !f.mayOwn(device) {
			continue
		}
		status, err := f.loops.Status(ctx, device)
		switch {
		case detached(err):
		case err != nil && device.Backing == f.Path:
			return nil, nil, fmt.Errorf("ask %s for its file: %w", device.Path(), err)
		case err == nil && f.Owns(device, status):
			matches = append(matches, Match{Device: device, Current: !device.lost(f) && status.isFile(f.Path), status: status})
		case device.Backing == "/" && !strings.HasPrefix(status.Name, stampPrefix):
			unclaimed = append(unclaimed, device)
		}
	}
	return matches, unclaimed, nil
}

func (f File) mayOwn(d Device) bool {
	name := filepath.Base(f.Path)
	return d.Backing == "/" || filepath.Base(d.Backing) == name || filepath.Base(d.printed()) == name
}

func (d Device) printed() string {
	if d.Deleted {
		return d.Backing + deletedSuffix
	}
	return d.Backing
}

// lost reports whether the loop's file is no longer reached by any path.
func (d Device) lost(f File) bool { return d.Backing == "/" || d.Deleted && d.printed() != f.Path }

// Owns reports whether the loop is certainly the file's. The device and inode in its status are never enough:
// they are the same for all pods that map one device.
func (f File) Owns(d Device, status Status) bool {
	if _, stamped := status.StampedName(); stamped {
		return status.Name == f.stamp
	}
	switch {
	case d.printed() == f.Path:
		// Unless a file without that ending was deleted.
		return !d.Deleted || status.isFile(f.Path)
	case d.Backing == f.Path:
		// Unless this is a live file whose name ends in " (deleted)".
		return !status.isFile(d.printed())
	case d.Backing == "/":
		return status.nameIsWhole() && (status.Name == f.Path || status.Name == f.given)
	}
	return f.isAlias(d, status)
}

// isAlias reports whether the attacher reached our file through another kubelet root path.
func (f File) isAlias(d Device, status Status) bool {
	plugins := strings.LastIndex(f.Path, "/plugins/")
	if plugins < 0 || !strings.HasSuffix(d.Backing, f.Path[plugins:]) {
		return false
	}
	dir, _ := dirfd.Split(d.Backing)
	if _, err := dirfd.StatTarget(dir); err != nil {
		// That root is another namespace's. The volume, the pod and the device's node all agree.
		return errors.Is(err, unix.ENOENT) && status.isFile(f.Path)
	}
	other, err := f.loops.Locate(d.Backing)
	return err == nil && other.stamp == f.stamp
}

func (s Status) isFile(path string) bool {
	info, err := dirfd.StatTarget(path)
	return err == nil && info.Dev == s.Dev && info.Ino == s.Ino
}
