package survey

import (
	"errors"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
)

func (s *surveyor) mapAt(p *Pod, file string, st *Staged) *Map {
	i := slices.IndexFunc(p.Maps, func(m *Map) bool { return m.Path == file })
	if i < 0 {
		i, p.Maps = len(p.Maps), append(p.Maps, &Map{Path: file, Point: s.Points[file], Staged: st})
	}
	return p.Maps[i]
}

func (s *surveyor) findMaps() {
	taken := map[*Point]bool{}
	for _, st := range s.Staged {
		for _, dir := range []string{st.MapDir, st.PublishDir} {
			if dir == "" {
				continue
			}
			names, err := s.plugins.List(dir)
			if err != nil {
				s.failedToList(dir, err)
			}
			for _, name := range names {
				p := s.podNamed(name)
				if p == nil {
					continue
				}
				if m := s.mapAt(p, dirfd.Join(st.MapDir, name), st); dir == st.PublishDir {
					m.Published = dirfd.Join(dir, name)
				}
				taken[s.Points[dirfd.Join(dir, name)]] = true
			}
		}
	}
	s.Others = slices.DeleteFunc(s.Others, func(p *Point) bool { return taken[p] })
}

var errNoLink = errors.New("it is not a link to a device")

func (s *surveyor) readBlockVolume(p *Pod, link string) *Volume {
	v := s.newVolume(link, true)
	if st, err := s.pods.Lstat(link); s.note(link, err) != nil || st.Mode&unix.S_IFMT != unix.S_IFLNK {
		v.Content, v.Err, v.StagedDirs = Unreadable, errNoLink, nil
		return v
	}
	device, err := dirfd.StatTarget(link)
	v.HasDevice = s.note(link, err) == nil && device.IsDevice()
	for _, m := range p.Maps {
		if m.Staged.Plugin == v.Plugin && isMapOf(m, v, device) {
			v.Map, m.Volume, v.Staged = m, v, m.Staged.Path
		}
	}
	if v.Plugin == layout.CSIPlugin {
		v.Metadata = s.readMetadata(s.plugins, dirfd.Join(s.PluginsDir, layout.CSIBlockMetadataDir(v.Name)))
	}
	return v
}

// isMapOf goes by name where the plugin's directory has the volume's, and otherwise by the device.
func isMapOf(m *Map, v *Volume, device dirfd.Info) bool {
	if len(v.StagedDirs) > 0 {
		return path.Base(m.Staged.Dir) == v.Name
	}
	mapped, err := dirfd.Stat(unix.AT_FDCWD, m.Path)
	return err == nil && mapped.IsDevice() && device.IsDevice() && mapped.Rdev == device.Rdev
}
