package deletionhold

import (
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// guardPoint is a subPath's mount point, in the directory of a container that no pod can have, since its name has a dot.
const guardPoint = "unstick.guard/0"

// HandOver drops the hold of a volume that has a foreign mount, for when no agent will be there to let go later.
//
// In its place it leaves a guard: what a stock kubelet takes for a subPath, and is a recursive bind of the directory that has
// the volume. That has a copy of each mount in the volume, which the kernel unmounts along with its original. So the
// kubelet's own cleanup removes the guard if the pod has taken its mounts off, and otherwise finds it busy, and deletes nothing.
func (p Pods) HandOver(mounts *mounttable.Reader, v Volume) error {
	state := p.Look(v)
	if !state.Held {
		return nil
	}
	if err := p.guard(mounts, v, state.VolumeDir); err != nil {
		return report.PathError("guard", dirfd.Join(p.Path, state.VolumeDir), err)
	}
	return p.Drop(v, nil)
}

func (p Pods) guard(mounts *mounttable.Reader, v Volume, volumeDir string) error {
	volume, point := dirfd.Join(p.Path, volumeDir), v.Dir()+"/"+guardPoint
	table, err := mounts.Read()
	if err != nil {
		return err
	}
	holder := table.ByID(p.Mount)
	if holder == nil || volumeDir == "" {
		return ErrStillMounted
	}
	if layers := table.MountPoint(holder, volume).Layers; len(layers) > 0 && (layers[0].Type == "tmpfs" || layers[0].Type == "hugetlbfs") && layers[0].Root == "/" {
		if len(layers) > 1 {
			return errors.New("a mount covers this volume in memory, and the kubelet would never get past a guard of both")
		}
		return nil // the kubelet has to unmount the volume first, and that is busy for as long as it has a mount inside
	}
	if len(table.Under(dirfd.Join(p.Path, point))) == 0 {
		if err := p.bindTree(path.Dir(volumeDir), point); err != nil {
			return err
		}
		if table, err = mounts.Read(); err != nil {
			return err
		}
	}
	// A recursive bind leaves out a mount that is hidden or unbindable.
	copied := dirfd.Join(p.Path, point+"/"+v.Name)
	copies := table.Under(copied)
	for _, m := range table.Under(volume) {
		if !slices.ContainsFunc(copies, func(c *mounttable.Mount) bool { return c.Point == copied+strings.TrimPrefix(m.Point, volume) }) {
			return ErrStillMounted
		}
	}
	return nil
}

func (p Pods) bindTree(source, target string) error {
	if err := p.mkdirs(path.Dir(target), target); err != nil {
		return err
	}
	return p.in(source, func(from int) error {
		return p.in(target, func(to int) error {
			return unix.Mount(dirfd.ProcPath(from), dirfd.ProcPath(to), "", unix.MS_BIND|unix.MS_REC, "")
		})
	})
}
