package reconstruct

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/podprocs"
	"github.com/unstick/unstick/internal/report"
)

type pod struct {
	Pod
	// birth is zero if the pod has no directory, or that cannot be read.
	birth    birth
	hasDir   bool
	sites    []*site
	volumes  []*volume
	subPaths []mountPoint
	maps     []*deviceMap
	// unknown holds the parts of the layout that could not be read, or are not as the kubelet makes them.
	unknown []Kept
}

// mountPoint is a place where the layout has a mount of data that is not the pod's own.
type mountPoint struct {
	path string
	site *site
	// occupied says why the bare mount point must not be removed. It is empty while a mount covers it.
	occupied string
	missing  bool
}

func (s *survey) findPods() error {
	names, err := s.podsDir.list(s.podsDir.Path)
	if s.partial {
		names = nil
		for _, uid := range s.only {
			names = append(names, string(uid))
		}
	}
	if err != nil {
		return fmt.Errorf("list pods: %w", err)
	}
	for _, name := range names {
		path := at.Join(s.podsDir.Path, name)
		born, err := s.podsDir.birthOf(path)
		switch {
		case absent(err):
		case errors.Is(err, unix.ENOTDIR), !s.partial && !podprocs.IsUID(name) && !s.hasLayout(path):
			s.strays = append(s.strays, path)
		default:
			// Any other error comes up again when the directory is read.
			s.pods[types.UID(name)] = &pod{Pod: Pod{UID: types.UID(name), Path: path}, birth: born, hasDir: true}
		}
	}
	return nil
}

func (s *survey) hasLayout(dir string) bool {
	_, err := s.podsDir.hasEntries(at.Join(dir, volumesDir))
	return err == nil
}

// podNamed returns the pod that a mount or a map file belongs to, even if it has no directory, or else nil.
func (s *survey) podNamed(name string) *pod {
	uid, path := types.UID(name), at.Join(s.podsDir.Path, name)
	if s.pods[uid] == nil && podprocs.IsUID(name) && !slices.Contains(s.strays, path) && (!s.partial || slices.Contains(s.only, uid)) {
		s.pods[uid] = &pod{Pod: Pod{UID: uid, Path: path}}
	}
	return s.pods[uid]
}

func (s *survey) readPod(p *pod) {
	if _, err := s.podsDir.list(p.Path); err != nil {
		p.unknown = append(p.unknown, Kept{Path: p.Path, Reason: "it cannot be read: " + err.Error()})
		return
	}
	for _, path := range s.leaves(p, volumesDir) {
		p.volumes = append(p.volumes, s.readVolume(path))
	}
	for _, path := range s.leaves(p, devicesDir) {
		p.volumes = append(p.volumes, s.readBlockVolume(p, path))
	}
	for _, path := range s.leaves(p, subPathsDir) {
		p.subPaths = append(p.subPaths, s.readMountPoint(path))
		p.addSubPath(path)
	}
}

// leaves returns the entries at the bottom of one of the layout's directories.
func (s *survey) leaves(p *pod, top string) []string {
	found := []string{at.Join(p.Path, top)}
	for range layoutDepth[top] + 1 {
		var next []string
		for _, dir := range found {
			names, err := s.podsDir.list(dir)
			if err != nil {
				p.unknown = append(p.unknown, Kept{Path: dir, Reason: "it cannot be read: " + err.Error()})
			}
			for _, name := range names {
				next = append(next, at.Join(dir, name))
			}
		}
		found = next
	}
	return found
}

func (p *pod) addSubPath(target string) {
	container, _ := at.Split(target)
	dir, _ := at.Split(container)
	_, name := at.Split(dir)
	i := slices.IndexFunc(p.volumes, func(v *volume) bool { return v.Name == name && !v.Block })
	if i < 0 {
		// That is how a subPath of a hostPath volume looks too, since such a volume has no directory.
		i = len(p.volumes)
		p.volumes = append(p.volumes, &volume{Volume: Volume{Name: name, Path: dir, State: Plain}})
	}
	p.volumes[i].SubPaths = append(p.volumes[i].SubPaths, target)
}

func (s *survey) readMountPoint(path string) mountPoint {
	m := mountPoint{path: path, site: s.sites[path]}
	if m.site.top() != nil {
		return m
	}
	full, err := s.podsDir.hasEntries(path)
	if errors.Is(err, unix.ENOTDIR) {
		var st unix.Stat_t
		st, err = s.podsDir.lstat(path)
		full = st.Mode&unix.S_IFMT == unix.S_IFREG && st.Size > 0
	}
	switch {
	case absent(err):
		m.missing = true
	case err != nil:
		m.occupied = "it cannot be read: " + err.Error()
	case full:
		m.occupied = "it holds data and no mount, perhaps written while the volume was away; move that elsewhere"
	}
	return m
}

func (m mountPoint) state() (State, string) {
	switch {
	case m.site != nil:
		return m.site.state()
	case m.missing:
		return Uncertain, "its mount point is missing"
	case m.occupied != "":
		return Uncertain, m.occupied
	}
	return Uncertain, "nothing is mounted there"
}

// label names the pod in a message.
func (p *pod) label() string {
	if p.Name == "" {
		return report.Quote(string(p.UID))
	}
	return report.Quote(p.Namespace+"/"+p.Name) + " (" + report.Quote(string(p.UID)) + ")"
}
