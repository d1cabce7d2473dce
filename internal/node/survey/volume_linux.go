package survey

import (
	"slices"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/kubelet/voldata"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

func (s *surveyor) newVolume(dir string, block bool) *Volume {
	pluginDir, name := dirfd.Split(dir)
	_, plugin := dirfd.Split(pluginDir)
	v := &Volume{Name: name, Plugin: layout.Unescape(plugin), Dir: dir, Block: block, Target: Target{Path: dir}}
	if staged := layout.StagedDirByName(v.Plugin, name, block); staged != "" {
		v.StagedDirs = []string{dirfd.Join(s.PluginsDir, staged)}
	}
	return v
}

func (s *surveyor) readVolume(dir string) *Volume {
	v := s.newVolume(dir, false)
	switch {
	case layout.IsEphemeral(v.Plugin):
		if v.Point = s.Points[dir]; v.Point != nil {
			break
		}
		if _, err := s.pods.hasEntries(dir); Absent(err) {
			v.Content = Missing
		} else if err != nil {
			v.Content, v.Err = Unreadable, s.note(dir, err)
		}
	case v.Plugin == layout.CSIPlugin:
		s.readCSI(v)
	default:
		v.Target = s.readTarget(dir)
	}
	return v
}

func (s *surveyor) readCSI(v *Volume) {
	v.Path = dirfd.Join(v.Dir, layout.CSIMountName)
	names, err := s.pods.List(v.Dir)
	if s.note(v.Dir, err) != nil {
		v.Metadata, v.StagedDirs = Metadata{Fault: "its directory cannot be read: " + err.Error(), Doubtful: true}, nil
		return
	}
	v.Extra = slices.DeleteFunc(names, func(name string) bool { return name == layout.CSIMountName || name == layout.CSIMetadata })
	v.Target = s.readTarget(v.Path)
	if v.Metadata = s.readMetadata(s.pods, v.Dir); v.Metadata.Fault == "" {
		v.StagedDirs = append(v.StagedDirs, dirfd.Join(s.PluginsDir, v.Metadata.StagedDir()))
	}
}

func (s *surveyor) readMetadata(a Area, dir string) Metadata {
	file := dirfd.Join(dir, layout.CSIMetadata)
	content, err := a.read(file, voldata.MaxSize+1)
	switch {
	case Absent(err):
		return Metadata{Fault: layout.CSIMetadata + " is missing", Missing: true}
	case s.note(file, err) != nil:
		return Metadata{Fault: layout.CSIMetadata + " cannot be read: " + err.Error(), Doubtful: true}
	}
	data, err := voldata.Parse(content)
	if err != nil {
		// The kubelet did not write one that is too large.
		return Metadata{Fault: layout.CSIMetadata + " is of no use: " + report.Quote(err.Error()), Doubtful: len(content) > voldata.MaxSize}
	}
	return Metadata{Data: data}
}
