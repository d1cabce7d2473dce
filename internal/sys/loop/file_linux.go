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

// File is a file that loop devices may be attached to, such as the map file on which the kubelet binds a pod's block
// volume. It need not exist any more.
type File struct {
	// Path has its symlinks resolved.
	Path string
	// given is the path as the caller spelled it, which losetup may have copied to lo_file_name.
	given string
	// stamp is what we write to lo_file_name when we attach this file. It names the file after its path is gone.
	stamp string
	loops *Manager
}

// LostFile returns a File that stands for every backing file whose path the kernel can no longer tell. Sysfs shows
// "/" for such a file, as it does once the bind on a map file has been detached.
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

// placeOf returns a directory's file system, and its path from that file system's root. The directory has its symlinks
// resolved. If it is gone, its nearest ancestor that exists tells the file system.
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

// Find returns the loops that are certainly the file's. It also returns the unclaimed ones, which could be anybody's:
// their file's path is lost, and they have no stamp.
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
			matches = append(matches, Match{Device: device, Current: !device.lost(f) && status.isBackedBy(f.Path), status: status})
		case device.Backing == "/" && !strings.HasPrefix(status.Name, stampPrefix):
			unclaimed = append(unclaimed, device)
		}
	}
	return matches, unclaimed, nil
}

// mayOwn reports whether sysfs alone leaves it possible that the loop is the file's.
func (f File) mayOwn(d Device) bool {
	name := filepath.Base(f.Path)
	return d.Backing == "/" || filepath.Base(d.Backing) == name || filepath.Base(d.printed()) == name
}

// printed returns the backing file as sysfs printed it, with any " (deleted)".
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
		// If our file's own name ends in " (deleted)", sysfs prints the same for a deleted file without that ending.
		return !d.Deleted || status.isBackedBy(f.Path)
	case d.Backing == f.Path:
		// Sysfs says that our file was deleted. It prints the same for another, live file whose name ends in " (deleted)".
		return !status.isBackedBy(d.printed())
	case d.Backing == "/":
		// The path is lost, and only losetup's copy of it is left. A truncated copy could be another pod's.
		return status.nameIsWhole() && (status.Name == f.Path || status.Name == f.given)
	}
	return f.isAlias(d, status)
}

// isAlias reports whether whoever attached the loop reached our file through another path to the kubelet's root.
func (f File) isAlias(d Device, status Status) bool {
	plugins := strings.LastIndex(f.Path, "/plugins/")
	if plugins < 0 || !strings.HasSuffix(d.Backing, f.Path[plugins:]) {
		return false
	}
	dir, _ := dirfd.Split(d.Backing)
	if _, err := dirfd.StatTarget(dir); err != nil {
		// A path that does not exist here is another namespace's. It names our volume and pod, so the same inode settles it.
		return errors.Is(err, unix.ENOENT) && status.isBackedBy(f.Path)
	}
	other, err := f.loops.Locate(d.Backing)
	return err == nil && other.stamp == f.stamp
}

// isBackedBy reports whether the loop's backing file has the device and inode of the file that is at path now.
func (s Status) isBackedBy(path string) bool {
	info, err := dirfd.StatTarget(path)
	return err == nil && info.Dev == s.Dev && info.Ino == s.Ino
}
