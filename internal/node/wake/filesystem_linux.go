package wake

import (
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/kubelet/voldata"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// fileSystem is one superblock, and what has been seen of its mounts. That is kept when a mount goes: the kubelet may
// still wait at its path, and another namespace may still have a copy in its place.
type fileSystem struct {
	root  string
	mount *mounttable.Mount
	pin   *pin
	now   func() time.Time
	// noticed is when the latest of the pods was first seen as deleted.
	noticed time.Time

	// pods holds the UIDs of the deleted pods that have had it mounted, and drivers the plugins and CSI drivers that did that.
	pods, drivers []string
	// paths holds its mount points within the root, each between two slashes.
	paths []string
	// podOn says whose mount point each directory entry is. A staged mount is the pod's that has the volume published.
	podOn map[mounttable.Place]string
	// stagedFor says for which deleted pod each of the kubelet's staging directories was in use.
	stagedFor map[string]string
	// isStaged says that it was mounted in one of those at the last look. A driver need not stage its volumes.
	isStaged bool
}

func newFileSystem(root string, m *mounttable.Mount, pinned *pin, now func() time.Time) *fileSystem {
	// A copy, since the mount would keep the whole table that it lies in.
	mount := *m
	return &fileSystem{
		root: root, mount: &mount, pin: pinned, now: now,
		podOn: map[mounttable.Place]string{}, stagedFor: map[string]string{},
	}
}

func (fs *fileSystem) number() uint64 {
	return unix.Mkdev(fs.mount.Device.Major, fs.mount.Device.Minor)
}

func (fs *fileSystem) subject() Subject {
	return Subject{What: fs.mount.String(), Pods: slices.Clone(fs.pods), Drivers: slices.Clone(fs.drivers)}
}

// noteMounts reports whether a deleted pod still has a mount of it, or a staged one.
func (fs *fileSystem) noteMounts(table *mounttable.Table, deleted func(uid string) bool) (mounted bool) {
	mounts := slices.DeleteFunc(slices.Clone(table.Of(fs.mount.Device)), func(m *mounttable.Mount) bool { return !dirfd.Within(m.Point, fs.root) })
	for _, m := range mounts {
		fs.paths = addOnce(fs.paths, strings.TrimPrefix(m.Point, fs.root)+"/")
		uid := podAt(fs.root, m.Point)
		if uid == "" || !deleted(uid) {
			continue
		}
		if !slices.Contains(fs.pods, uid) {
			fs.pods, fs.noticed = append(fs.pods, uid), fs.now()
		}
		volume, inVolumes := strings.CutPrefix(m.Point, path.Join(fs.root, layout.PodsDir, uid, layout.VolumesDir)+"/")
		if !inVolumes {
			continue
		}
		parts := strings.Split(volume, "/")
		plugin := layout.Unescape(parts[0])
		if fs.drivers = addOnce(fs.drivers, plugin); plugin != layout.CSIPlugin || len(parts) < 2 {
			continue
		}
		if data, known := readCSIVolume(path.Join(fs.root, layout.PodsDir, uid, layout.VolumesDir, parts[0], parts[1])); known {
			fs.drivers = addOnce(fs.drivers, data.Driver)
			fs.stagedFor[path.Join(fs.root, layout.PluginsDir, data.StagedDir())] = uid
		}
	}
	fs.isStaged = false
	for _, m := range mounts {
		uid := podAt(fs.root, m.Point)
		for dir, pod := range fs.stagedFor {
			if dirfd.Within(m.Point, dir) {
				uid, fs.isStaged = pod, true
			}
		}
		if place, placed := table.PlaceUnder(m); placed && uid != "" {
			fs.podOn[place] = uid
			mounted = mounted || slices.Contains(fs.pods, uid)
		}
	}
	return mounted
}

// hasPath reports whether a process's clean path is at or in one of the mount points. What leads up to the root is left
// open, since the kubelet may reach that through a symlink, and a container under another name.
func (fs *fileSystem) hasPath(name string) bool {
	return slices.ContainsFunc(fs.paths, func(point string) bool { return strings.Contains(name+"/", point) })
}

// podAt returns the UID of the pod in whose directory a path lies, or "".
func podAt(root, point string) string {
	rest, inside := strings.CutPrefix(point, path.Join(root, layout.PodsDir)+"/")
	if !inside {
		return ""
	}
	uid, _, _ := strings.Cut(rest, "/")
	return uid
}

// csiVolumes matches the directory, within the root, of each CSI volume of each pod.
const csiVolumes = layout.PodsDir + "/*/" + layout.VolumesDir + "/kubernetes.io~csi/*"

// readCSIVolume reports false for a volume without sound metadata. Its staged mount is then nobody's, which allows nothing.
func readCSIVolume(dir string) (voldata.Data, bool) {
	data, err := voldata.Read(dir)
	return data, err == nil
}

func addOnce(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
