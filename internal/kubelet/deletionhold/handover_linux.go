package deletionhold

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// The entries of layout.GuardDir are numbers, as the kubelet's subPaths are.
const guardBind, guardDraft, firstGuardLink = "0", "1", 2

// HandOver drops the hold of a volume that has a foreign mount, for when no agent will be there to let go later.
//
// In its place it leaves a guard, which a stock kubelet takes for a subPath, and so cleans up before it deletes anything.
// That cleanup succeeds if the pod has taken its mounts off, and never lets the kubelet reach a file behind one.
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
	table, err := mounts.Read()
	if err != nil {
		return err
	}
	holder, guardDir := table.ByID(p.Mount), v.Dir()+"/"+layout.GuardDir
	if holder == nil || volumeDir == "" {
		return ErrStillMounted
	}
	layers := table.MountPoint(holder, dirfd.Join(p.Path, volumeDir)).Layers
	// This is the kubelet's own test for a volume that it unmounts before it deletes.
	inMemory := len(layers) > 0 && layers[0].IsMemoryMedium() && layers[0].Device != holder.Device
	switch {
	case !inMemory && len(table.Under(dirfd.Join(p.Path, guardDir+"/"+guardBind))) > 0:
		return nil // an earlier guard has received each mount that was made since
	case !inMemory:
		for tries := 1; ; tries++ {
			if err := p.guardWithBind(mounts, volumeDir, guardDir); !errors.Is(err, errMountsChanged) || tries == 3 {
				return err
			}
		}
	case len(layers) == 1:
		return nil // that unmount is busy for as long as the volume has a mount inside
	}
	return p.guardWithLinks(volumeDir, guardDir, len(layers)-1)
}

// guardWithLinks makes a symlink to a volume in memory for each mount that covers it, since no bind can reach what lies
// beneath those. The kubelet follows each link, and unmounts a cover or, if the pod has taken them off, the volume itself.
// No pod can change where a link leads, as it could with one to a mount inside the volume.
func (p Pods) guardWithLinks(volumeDir, guardDir string, covers int) error {
	if err := p.mkdirs(guardDir); err != nil {
		return err
	}
	return p.in(guardDir, func(dir int) error {
		for i := range covers {
			// A link that exists is from an earlier uninstall.
			if err := unix.Symlinkat("../../../../"+volumeDir, dir, strconv.Itoa(firstGuardLink+i)); err != nil && !errors.Is(err, unix.EEXIST) {
				return err
			}
		}
		return nil
	})
}

var errMountsChanged = errors.New("the volume's mounts keep changing")

// guardWithBind binds the directory that has the volume, as a slave and without its mounts, and puts a marker in that bind
// wherever the volume has a mount. The kernel unmounts a marker along with that mount, and until then the bind is busy.
// A recursive bind would not do: it lacks an unbindable mount, and keeps its copy of one whose submount is not shared.
//
// A slave's markers reach no other namespace, such as the next one of a kubelet in a container. So all this is done on a
// draft, which is then bound in its place as a whole.
func (p Pods) guardWithBind(mounts *mounttable.Reader, volumeDir, guardDir string) error {
	source, draft, final := path.Dir(volumeDir), guardDir+"/"+guardDraft, guardDir+"/"+guardBind
	points, err := p.pointsIn(mounts, volumeDir)
	if err == nil {
		err = p.mkdirs(guardDir, draft, final)
	}
	if err == nil {
		err = p.in(source, func(from int) error { return p.bind(from, draft, 0) })
	}
	if err != nil {
		return err
	}
	return p.in(guardDir, func(dir int) error {
		// The kubelet clears a draft that stays, as it does a guard.
		defer func() { _ = dirfd.Unlink(dir, guardDraft, unix.AT_REMOVEDIR) }()
		return withEntry(dir, guardDraft, func(guard int) error {
			defer func() { _ = unix.Unmount(dirfd.ProcPath(guard), unix.MNT_DETACH) }()
			err := unix.Mount("", dirfd.ProcPath(guard), "", unix.MS_SLAVE, "")
			// A hidden mount is marked before the one that hides it.
			for i := len(points) - 1; i >= 0 && err == nil; i-- {
				err = mark(guard, points[i])
			}
			// Nothing would ever take off the marker of a mount that went before it was marked.
			if now, readErr := p.pointsIn(mounts, volumeDir); readErr != nil || !slices.Equal(now, points) {
				return cmp.Or(readErr, errMountsChanged)
			} else if err != nil {
				return err
			}
			return p.bind(guard, final, unix.MS_REC)
		})
	})
}

// pointsIn returns the mount points on a volume's own files, sorted, and as paths from the directory that has the volume.
func (p Pods) pointsIn(mounts *mounttable.Reader, volumeDir string) (points []string, err error) {
	table, err := mounts.Read()
	if err != nil {
		return nil, err
	}
	for _, m := range table.Under(dirfd.Join(p.Path, volumeDir)) {
		if m.ParentID == p.Mount {
			points = append(points, strings.TrimPrefix(m.Point, dirfd.Join(p.Path, path.Dir(volumeDir))+"/"))
		}
	}
	slices.Sort(points)
	return points, nil
}

func (p Pods) bind(source int, target string, flags uintptr) error {
	return p.in(target, func(to int) error {
		return unix.Mount(dirfd.ProcPath(source), dirfd.ProcPath(to), "", unix.MS_BIND|flags, "")
	})
}

// mark binds a mount point within the guard onto itself, which works for a file as for a directory.
func mark(guard int, rel string) error {
	dir, err := dirfd.OpenDir(guard, path.Dir(rel))
	if err != nil {
		return err
	}
	defer dirfd.Close(dir)
	return withEntry(dir, path.Base(rel), func(point int) error {
		return unix.Mount(dirfd.ProcPath(point), dirfd.ProcPath(point), "", unix.MS_BIND, "")
	})
}

// withEntry calls visit with a descriptor of a directory's entry, or of the mount on it.
func withEntry(dir int, name string, visit func(entry int) error) error {
	entry, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer dirfd.Close(entry)
	return visit(entry)
}
