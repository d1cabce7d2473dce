package mounter

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/mounttable"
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
// It asks the table and not the file system, so a dead or hung mount has references too.
func (*Mounter) GetMountRefs(pathname string) ([]string, error) {
	resolved, err := Resolve(pathname)
	if os.IsNotExist(err) {
		return []string{}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look up %s: %w", pathname, err)
	}
	return SearchMountPoints(resolved, mounttable.OwnInfo)
}

// Resolve returns path as the table would list it. Inside a dead or hung mount, symlinks are taken to be none.
func Resolve(path string) (string, error) {
	found, err := lookUp(context.Background(), path)
	if mount.IsCorruptedMnt(err) || deadline.Passed(err) {
		if dir := filepath.Dir(path); dir != path {
			resolved, err := Resolve(dir)
			return filepath.Join(resolved, filepath.Base(path)), err
		}
	}
	return found.resolved, err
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
		if !at.Within(path, holder.Point) {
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
