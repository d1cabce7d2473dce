// Package deletionhold places and drops the node agent's holds, which keep a stock kubelet from deleting through a mount.
//
// A hold is a file in a volume's directory of subPaths. The kubelet must remove that directory before it tears the volume
// down, and fails to while the file is there. An empty directory beside the file, the watch, does get removed by that
// attempt, which tells the agent that the kubelet wants the volume gone.
//
// Nothing here follows a symlink, or enters a mount beneath the pods directory other than its own guard.
package deletionhold

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

const holdFileText = `unstick-agent made this file. It keeps the kubelet from deleting this pod's volume, and so the files behind any mount in it.
The agent removes it when the pod has ended. If the agent is gone, do not delete it by hand, but run as root:

	unstick release %s
`

// Volume is an ephemeral volume of a pod.
type Volume struct{ Pod, Name string }

// Dir is where the volume's hold is, within the pods directory.
func (v Volume) Dir() string { return v.Pod + "/" + layout.SubPathsOf(v.Name) }

// Pods is the kubelet's pods directory.
type Pods struct{ dirfd.Dir }

// Open opens the pods directory. The caller closes the result soon, since a mount can come to cover it.
func Open(podsDir string) (Pods, error) {
	dir, err := dirfd.OpenRoot(podsDir)
	return Pods{dir}, report.PathError("open", podsDir, err)
}

// Place holds a volume, or completes its hold. It makes no pod's directory.
func (p Pods) Place(v Volume) error {
	if err := errors.Join(dirfd.CheckName("pod", v.Pod), dirfd.CheckName("volume", v.Name)); err != nil {
		return err
	}
	return report.PathError("hold", dirfd.Join(p.Path, v.Dir()), p.place(v))
}

func (p Pods) mkdirs(dirs ...string) error {
	for _, dir := range dirs {
		err := p.in(path.Dir(dir), func(parent int) error { return unix.Mkdirat(parent, path.Base(dir), 0o750) })
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return err
		}
	}
	return nil
}

func (p Pods) place(v Volume) error {
	// The watch is made first, since a hold without one would mean that the kubelet has tried to tear the volume down.
	if err := p.mkdirs(path.Dir(v.Dir()), v.Dir(), v.Dir()+"/"+layout.WatchDir); err != nil {
		return err
	}
	return p.in(v.Dir(), func(dir int) error {
		fd, err := unix.Openat(dir, layout.HoldFile, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
		if errors.Is(err, unix.EEXIST) {
			return nil
		} else if err != nil {
			return err
		}
		// The text is only for people. If the disk is full, an empty file works just as well.
		file := os.NewFile(uintptr(fd), layout.HoldFile)
		_, _ = fmt.Fprintf(file, holdFileText, v.Pod)
		return file.Close()
	})
}

// ErrStillMounted is Drop's error for a volume that has a foreign mount.
var ErrStillMounted = errors.New("the volume still has a mount in it, through which a stock kubelet would delete")

// Drop lets go of a volume, unless it is among those with foreign mounts. It leaves the volume's directory of subPaths,
// which the kubelet may be working in, and removes by itself.
func (p Pods) Drop(v Volume, foreign map[Volume]bool) error {
	err := ErrStillMounted
	if !foreign[v] {
		err = p.in(v.Dir(), func(dir int) error {
			if err := dirfd.Unlink(dir, layout.HoldFile, 0); err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
			return dirfd.Unlink(dir, layout.WatchDir, unix.AT_REMOVEDIR)
		})
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return report.PathError("remove", dirfd.Join(p.Path, v.Dir()+"/"+layout.HoldFile), err)
}

// State says what is on disk of a volume and its hold.
type State struct {
	// VolumeDir is the volume's own directory within the pods directory, or "" if it has none.
	VolumeDir string
	// Held says that the volume has a hold, and Asked that the kubelet has also tried to tear it down.
	Held, Asked bool
	// Halfway says that only the watch is there, as it is in the middle of a Place or a Drop.
	Halfway bool
}

// Look returns the state of a volume. An entry that cannot be examined counts as present, so that an error never leads to
// dropping a hold.
func (p Pods) Look(v Volume) State {
	s := State{Held: p.has(v.Dir() + "/" + layout.HoldFile)}
	watched := p.has(v.Dir() + "/" + layout.WatchDir)
	s.Asked, s.Halfway = s.Held && !watched, !s.Held && watched
	for _, dir := range layout.EphemeralDirsOf(v.Name) {
		if p.has(v.Pod + "/" + dir) {
			s.VolumeDir = v.Pod + "/" + dir
		}
	}
	return s
}

func (p Pods) has(rel string) bool {
	err := p.in(path.Dir(rel), func(dir int) error {
		_, err := dirfd.MountID(dir, path.Base(rel))
		return err
	})
	return !errors.Is(err, unix.ENOENT)
}

// in opens a directory within the pods directory, and calls visit with its descriptor.
func (p Pods) in(rel string, visit func(dir int) error) error {
	dir, err := dirfd.OpenDir(p.FD, rel)
	if err != nil {
		return err
	}
	defer dirfd.Close(dir)
	return visit(dir)
}
