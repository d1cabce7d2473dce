package volumepathhandler

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
)

// typeOf tells devices and symlinks from all else, without waiting for a mount.
func typeOf(path string) (fs.FileMode, error) {
	if path == "" {
		return 0, unix.ENOENT
	}
	info, err := dirfd.Stat(unix.AT_FDCWD, path)
	switch {
	case err != nil:
		return 0, err
	case info.IsDevice():
		return fs.ModeDevice, nil
	case info.Type == unix.S_IFLNK:
		return fs.ModeSymlink, nil
	}
	return 0, nil
}

// GetDeviceBindMountRefs returns the map files in mapPath. Like upstream, it does not compare them with the device:
// a pod that maps an earlier device of the volume still uses the volume.
func (v VolumePathHandler) GetDeviceBindMountRefs(_, mapPath string) ([]string, error) {
	if mapPath == "" {
		// The kubelet passes that for a device that it never got as far as mapping, and goes on after this error.
		return nil, &os.PathError{Op: "list", Path: mapPath, Err: unix.ENOENT}
	}
	clean, err := dirfd.Clean(mapPath)
	if err != nil {
		return nil, report.PathError("list", mapPath, err)
	}
	ctx, cancel := engine.Default().WithTimeout(context.Background(), deadline.Unmount)
	defer cancel()
	entries, err := deadline.Ask(ctx, engine.Default().Guard, "volumepathhandler.list", clean, func() ([]os.DirEntry, error) { return os.ReadDir(clean) })
	if deadline.Passed(err) {
		return nil, report.PathError("list", clean, err)
	}
	if err != nil {
		return nil, err // callers test this with os.IsNotExist
	}
	var refs []string
	for _, entry := range entries {
		// The listing gives the type of the file that the bind covers, so each entry has to be looked at.
		path := dirfd.Join(clean, entry.Name())
		// A map file always answers. An entry that does not is some other, failed mount.
		if mapped, _ := v.IsDeviceBindMountExist(path); mapped {
			refs = append(refs, path)
		}
	}
	return refs, nil
}

// FindGlobalMapPathUUIDFromPod returns the pod's map file under pluginDir that shows the device
// to which the symlink mapPath points, or "" if there is none. It enters no mounted volume.
func (VolumePathHandler) FindGlobalMapPathUUIDFromPod(pluginDir, mapPath string, podUID types.UID) (string, error) {
	clean, err := dirfd.Clean(pluginDir)
	if err != nil {
		return "", report.PathError("search", pluginDir, err)
	}
	if err := dirfd.CheckName("pod", string(podUID)); err != nil {
		return "", err
	}
	dir, err := dirfd.OpenRoot(clean)
	if err != nil {
		return "", report.PathError("search", clean, err)
	}
	defer dir.Close()
	device, err := os.Readlink(mapPath)
	if err != nil {
		return "", nil //nolint:nilerr // without a link there is no device to look for, and upstream says the same
	}
	if !filepath.IsAbs(device) {
		device = filepath.Join(filepath.Dir(mapPath), device)
	}
	dir.Path = clean // the result is spelt the caller's way
	found, err := search(dir, string(podUID), device)
	return found, report.PathError("search", clean, err)
}

func search(dir dirfd.Dir, uid, device string) (string, error) {
	names, err := dir.Names()
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return "", err
	}
	for _, name := range names {
		e := dir.Entry(name)
		if name == uid && shows(e, device) {
			return e.Path, nil
		}
		sub, err := e.Enter()
		if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EXDEV) || errors.Is(err, unix.ENOENT) {
			continue
		}
		if err != nil {
			return "", err
		}
		found, err := search(sub, uid, device)
		sub.Close()
		if found != "" || err != nil {
			return found, err
		}
	}
	return "", nil
}

func shows(e dirfd.Entry, device string) bool {
	mapped, err := dirfd.Stat(e.Dir, e.Name)
	if err != nil || !mapped.IsDevice() {
		return false
	}
	node, err := dirfd.StatTarget(device)
	if !errors.Is(err, unix.ENOENT) {
		return err == nil && node.Type == mapped.Type && node.Rdev == mapped.Rdev
	}
	// The node has vanished, and the table still has its name.
	m, err := engine.Default().Mounts.Of(e.Dir, e.Name)
	if err != nil {
		return false
	}
	name, deleted := strings.CutSuffix(m.Root, "//deleted")
	return deleted && strings.HasSuffix(device, name)
}
