package survey

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

func (s *surveyor) findStaged() {
	for _, staging := range layout.Stagings {
		if s.Partial && staging.Plugin == layout.CSIPlugin && !staging.Block {
			continue // there can be hundreds, and a pod's metadata leads to its own
		}
		for _, dir := range s.plugins.glob(staging.Pattern, s.failedToList) {
			if staging.Matches(dir[len(s.PluginsDir)+1:]) {
				s.readStaged(staging, dir)
			}
		}
	}
	s.assignStagedPoints()
}

func (s *surveyor) readStaged(staging layout.Staging, dir string) {
	born, err := s.plugins.BirthOf(dir)
	if Absent(err) || errors.Is(err, unix.ENOTDIR) {
		return
	}
	if staging.Nests {
		// After an error, reading the metadata says what is wrong.
		if names, err := s.plugins.List(dir); err == nil && !slices.Contains(names, layout.CSIStageName) && !slices.Contains(names, layout.CSIMetadata) {
			for _, name := range names {
				s.readStaged(staging, dirfd.Join(dir, name))
			}
			return
		}
	}
	if err != nil {
		// A mount hides the directory's age, which is at least that of its parent's last change.
		parent, _ := dirfd.Split(dir)
		if born.Time = s.plugins.modified(parent); born.Time.IsZero() {
			born.Time = s.At
		}
	}
	within := func(rel string) string {
		if rel == "" {
			return ""
		}
		return dirfd.Join(s.PluginsDir, rel)
	}
	paths := staging.Paths(dir[len(s.PluginsDir)+1:])
	st := &Staged{
		Plugin: staging.Plugin, Block: staging.Block, Dir: dir, Birth: born,
		Path: within(paths.Point), MetadataDir: within(paths.Metadata), MapDir: within(paths.Maps), PublishDir: within(paths.Published),
	}
	if st.MetadataDir != "" && !s.Partial {
		st.Metadata = s.readMetadata(s.plugins, st.MetadataDir)
	}
	if st.Metadata.Missing && s.plugins.isPlaceholder(dir) {
		return
	}
	if !s.Partial {
		st.ReleasedAt, st.HoldsFiles = s.plugins.releasedAt(dir), st.Path != st.MapDir && s.plugins.HoldsFiles(st)
	}
	s.Staged = append(s.Staged, st)
}

// isPlaceholder reports whether a staged directory has nothing but an empty mount point. From 1.34 the kubelet makes one
// for each volume of a CSI driver that does not stage, and never removes it.
func (a Area) isPlaceholder(dir string) bool {
	if !layout.IsHashedStagedDir(dir[len(a.Path)+1:]) {
		return false
	}
	if names, err := a.List(dir); err != nil || !slices.Equal(names, []string{layout.CSIStageName}) {
		return false
	}
	point := dirfd.Join(dir, layout.CSIStageName)
	full, err := a.hasEntries(point)
	return err == nil && !full && a.node.Points[point] == nil
}

// HoldsFiles reports whether a staging point holds anything but known metadata, empty directories and mount points one level down.
func (a Area) HoldsFiles(st *Staged) bool {
	names, _ := a.List(st.Path) // a mount covers it, or its removal says what is wrong
	return slices.ContainsFunc(names, func(name string) bool {
		path := dirfd.Join(st.Path, name)
		full, err := a.hasEntries(path)
		if errors.Is(err, unix.ENOTDIR) {
			// Only for a block volume is an empty file a mount point.
			file, err := a.Lstat(path)
			return name != layout.StagedMetadata[st.Plugin] && (err != nil || file.Size > 0 || !st.Block)
		}
		return full && !a.holdsOnlyDirectories(path) || err != nil && !errors.Is(err, ErrCovered)
	})
}

// assignStagedPoints moves each staged volume's mount points out of Others.
func (s *surveyor) assignStagedPoints() {
	byPath := map[string]*Staged{}
	for _, st := range s.Staged {
		if st.Path != st.MapDir {
			byPath[st.Path] = st
		}
	}
	s.Others = slices.DeleteFunc(s.Others, func(p *Point) bool {
		for dir := p.Path; dirfd.Within(dir, s.PluginsDir); dir, _ = dirfd.Split(dir) {
			if st := byPath[dir]; st != nil {
				st.Points = append(st.Points, p)
				return true
			}
		}
		return false
	})
	for _, st := range s.Staged {
		if p := s.Points[st.Path]; s.Partial && p != nil {
			st.Points = []*Point{p}
		}
	}
}

// tieStaged finds each staged volume's pods: by their metadata, by their map files, and by what they have bound.
func (s *surveyor) tieStaged() {
	byDir := map[string]*Staged{}
	bySource := sources{}
	for _, st := range s.Staged {
		byDir[st.Dir] = st
		if p := st.Point(); p != nil {
			bySource[sourceOf(p)] = append(bySource[sourceOf(p)], st)
		}
	}
	for _, p := range s.Pods {
		use := func(st *Staged) {
			if st != nil && (len(st.Pods) == 0 || st.Pods[len(st.Pods)-1] != p) {
				st.Pods = append(st.Pods, p)
			}
		}
		for _, m := range p.Maps {
			use(m.Staged)
		}
		for _, point := range p.Points {
			for _, st := range bySource.of(point) {
				use(st)
			}
		}
		for _, v := range p.Volumes {
			for _, dir := range v.StagedDirs {
				use(byDir[dir])
			}
			s.tieVolume(v, byDir, bySource)
		}
	}
}

func (s *surveyor) tieVolume(v *Volume, byDir map[string]*Staged, bySource sources) {
	if dir := s.plugins.StagedDirOf(v); byDir[dir] != nil {
		v.Staged = byDir[dir].Path
	} else if dir != "" && v.Plugin == layout.CSIPlugin && !v.Block {
		v.Staged = dirfd.Join(dir, layout.CSIStageName)
	}
	// Readable metadata has the last word: two volumes can show the same directory.
	if v.Staged != "" || v.Metadata.Driver != "" || v.Point == nil {
		return
	}
	for _, st := range bySource.of(v.Point) {
		if st.Plugin == v.Plugin {
			v.Staged = st.Path
		}
	}
}

// StagedDirOf looks in the plugins directory for the volume's staged directory, and returns it or "".
// One that cannot be looked for counts as there.
func (a Area) StagedDirOf(v *Volume) string {
	for _, dir := range v.StagedDirs {
		if _, err := a.Lstat(dir); !Absent(err) && !errors.Is(err, unix.ENAMETOOLONG) && !a.isPlaceholder(dir) {
			return dir
		}
	}
	return ""
}

// sources holds the staged volumes by the directory that their mounts show.
type sources map[mounttable.Place][]*Staged

func sourceOf(p *Point) mounttable.Place {
	return mounttable.Place{Device: p.First().Device, Path: p.First().Root}
}

// of returns the staged volumes that show the mount's directory or, failing that, the nearest one above it.
// Another directory of the same share does not count.
func (s sources) of(p *Point) []*Staged {
	source := sourceOf(p)
	for len(s[source]) == 0 && len(source.Path) > 1 && strings.HasPrefix(source.Path, "/") {
		source.Path, _ = dirfd.Split(source.Path)
	}
	return s[source]
}
