package mounter

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// List returns all mounts of this namespace.
func (*Mounter) List() ([]mount.MountPoint, error) { return ListProcMounts(mounttable.OwnList) }

// ListProcMounts reads a file in the format of /proc/mounts.
func ListProcMounts(path string) ([]mount.MountPoint, error) {
	listed, err := mounttable.ReadList(path)
	if err != nil {
		return nil, err
	}
	points := make([]mount.MountPoint, len(listed))
	for i, l := range listed {
		points[i] = mount.MountPoint{Device: l.Source, Path: l.Point, Type: l.Type, Opts: mounttable.SplitOptions(l.Options), Freq: l.Freq, Pass: l.Pass}
	}
	return points, nil
}

// ParseMountInfo reads a file in the format of /proc/PID/mountinfo.
func ParseMountInfo(path string) ([]mount.MountInfo, error) {
	mounts, err := mounttable.ReadFile(path)
	if err != nil {
		return nil, err
	}
	infos := make([]mount.MountInfo, len(mounts))
	for i, m := range mounts {
		infos[i] = mount.MountInfo{
			ID: m.ID, ParentID: m.ParentID, Major: int(m.Device.Major), Minor: int(m.Device.Minor),
			Root: m.Root, Source: m.Source, MountPoint: m.Point, FsType: m.Type,
			MountOptions: mounttable.SplitOptions(m.Options), SuperOptions: mounttable.SplitOptions(m.SuperOptions),
		}
		if m.Tags != "" {
			infos[i].OptionalFields = strings.Fields(m.Tags)
		}
	}
	return infos, nil
}

// GetMountRefs returns the other mount points that show the same directory as pathname.
func (m *Mounter) GetMountRefs(pathname string) ([]string, error) {
	resolved, err := Resolve(m.Engine, pathname)
	if err != nil {
		// As upstream has it, a path that cannot exist, such as one below a file, is no error.
		if exists, _ := PathExists(m.Engine, pathname); !exists {
			return []string{}, nil
		}
		return nil, fmt.Errorf("look up %s: %w", pathname, err)
	}
	refs, err := SearchMountPoints(resolved, mounttable.OwnInfo)
	if len(refs) == 0 || isPodVolume(resolved) {
		return refs, err
	}
	// The kubelet does not unstage a path that has references, so two paths of one dead file system would keep each other.
	if exists, err := PathExists(m.Engine, pathname); !exists || mount.IsCorruptedMnt(err) {
		return []string{}, nil
	}
	return refs, nil
}

// isPodVolume picks out the paths that keep their references when they are dead.
// The kubelet asks for those only to find a volume's staged mount after a restart, which a dead volume needs too.
func isPodVolume(path string) bool {
	return strings.Contains(path, "/"+layout.PodsDir+"/") && layout.IsVolumeMountPoint(path) && !strings.Contains(path, "/"+layout.PluginsDir+"/")
}

// SearchMountPoints returns the other mount points, in a mountinfo file, that show the same directory as source.
func SearchMountPoints(source, mountInfoPath string) ([]string, error) {
	mounts, err := mounttable.ReadFile(mountInfoPath)
	if err != nil {
		return nil, err
	}
	path := filepath.Clean(source)
	// The last one listed covers the others.
	for _, holder := range slices.Backward(mounts) {
		if !dirfd.Within(path, holder.Point) {
			continue
		}
		place := holder.PlaceOf(path)
		var refs []string
		for i := range mounts {
			if m := &mounts[i]; m.ID != holder.ID && m.Device == place.Device && m.Root == place.Path {
				refs = append(refs, m.Point)
			}
		}
		return refs, nil
	}
	return nil, errors.New("failed to get root path and major:minor for " + source)
}
