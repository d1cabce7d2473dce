package survey

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
)

func (s *surveyor) findPods() error {
	names, err := s.pods.List(s.PodsDir)
	if err != nil {
		return fmt.Errorf("list pods: %w", err)
	}
	if s.Partial {
		s.leftOut, names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(s.Only, name) }), s.Only
	}
	for _, name := range names {
		path := dirfd.Join(s.PodsDir, name)
		born, err := s.pods.BirthOf(path)
		switch {
		case Absent(err):
		case errors.Is(err, unix.ENOTDIR), !s.Partial && !podprocs.IsUID(name) && !s.hasLayout(path):
			s.Strays = append(s.Strays, path)
		default:
			// Any other error comes up again when the directory is read.
			s.podsByUID[name] = &Pod{UID: name, Path: path, Birth: born, HasDir: true}
		}
	}
	return nil
}

func (s *surveyor) hasLayout(dir string) bool {
	_, err := s.pods.hasEntries(dirfd.Join(dir, layout.VolumesDir))
	return err == nil
}

// podNamed returns the pod that a mount or a map file belongs to, even if it has no directory, or else nil.
func (s *surveyor) podNamed(uid string) *Pod {
	if p := s.podsByUID[uid]; p != nil {
		return p
	}
	path := dirfd.Join(s.PodsDir, uid)
	if podprocs.IsUID(uid) && !slices.Contains(s.Strays, path) && (!s.Partial || slices.Contains(s.Only, uid)) {
		s.podsByUID[uid] = &Pod{UID: uid, Path: path}
	}
	return s.podsByUID[uid]
}

// A scan should not take over a large node's cores.
const mostReaders = 4

// readPods shares the pods out, since listing their directories is most of a survey. A reader changes only its own pods.
func (s *surveyor) readPods(ctx context.Context) {
	readers := min(runtime.GOMAXPROCS(0), mostReaders)
	deadline.Each(slices.Collect(slices.Chunk(s.Pods, len(s.Pods)/readers+1)), readers, func(share []*Pod) {
		for _, p := range share {
			if ctx.Err() == nil {
				s.readPod(p)
			}
		}
	})
}

func (s *surveyor) readPod(p *Pod) {
	entries, ok := s.list(p, p.Path)
	if !ok {
		return
	}
	p.HasRun = slices.Contains(entries, layout.HostsFile) || slices.Contains(entries, layout.ContainersDir)
	p.ReleasedAt = s.pods.releasedAt(p.Path)
	if slices.Contains(entries, layout.VolumesDir) {
		for _, dir := range s.volumesIn(p, layout.VolumesDir) {
			p.Volumes = append(p.Volumes, s.readVolume(dir))
		}
	}
	if slices.Contains(entries, layout.DevicesDir) {
		for _, link := range s.volumesIn(p, layout.DevicesDir) {
			p.Volumes = append(p.Volumes, s.readBlockVolume(p, link))
		}
	}
	if slices.Contains(entries, layout.SubPathsDir) {
		s.readSubPaths(p, "")
	}
}

// list notes a failure with the pod.
func (s *surveyor) list(p *Pod, dir string) (names []string, ok bool) {
	names, err := s.pods.List(dir)
	if s.note(dir, err) != nil {
		p.Unknown = append(p.Unknown, Unknown{Path: dir, Why: "it cannot be read: " + err.Error()})
	}
	return names, err == nil
}

// volumesIn returns the entries of each plugin's directory.
func (s *surveyor) volumesIn(p *Pod, top string) []string {
	var found []string
	plugins, _ := s.list(p, dirfd.Join(p.Path, top))
	for _, plugin := range plugins {
		dir := dirfd.Join(p.Path, top+"/"+plugin)
		names, ok := s.list(p, dir)
		for _, name := range names {
			found = append(found, dirfd.Join(dir, name))
		}
		if ok && len(names) == 0 && !layout.IsEphemeral(layout.Unescape(plugin)) {
			if emptied := s.pods.modified(dir); emptied.After(p.EmptiedAt) {
				p.EmptiedAt = emptied
			}
		}
	}
	return found
}

func (s *surveyor) readTarget(path string) Target {
	t := Target{Path: path, Point: s.Points[path]}
	if t.Point.Visible() != nil {
		return t
	}
	full, err := s.pods.hasEntries(path)
	if errors.Is(err, unix.ENOTDIR) {
		var st unix.Stat_t
		if st, err = s.pods.Lstat(path); st.Mode&unix.S_IFMT == unix.S_IFLNK {
			t.Content = Symlink
		}
		full = st.Mode&unix.S_IFMT == unix.S_IFREG && st.Size > 0
	}
	switch {
	case Absent(err):
		t.Content = Missing
	case err != nil:
		t.Content, t.Err = Unreadable, s.note(path, err)
	case full && s.pods.holdsOnlyDirectories(path):
		t.Content = Directories
	case full:
		t.Content = Files
	}
	return t
}
