package survey

import (
	"path"
	"slices"
	"strings"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
)

// readSubPaths descends from a directory, given within SubPathsDir, to the mount points. Their depth is not fixed,
// since each slash in a volume's name adds a level.
func (s *surveyor) readSubPaths(p *Pod, dir string) {
	top := dirfd.Join(p.Path, layout.SubPathsDir)
	names, _ := s.list(p, dirfd.Join(top, dir))
	for _, name := range names {
		rel := path.Join(dir, name)
		full := dirfd.Join(top, rel)
		depth := strings.Count(rel, "/") + 1
		switch point := s.Points[full]; {
		case depth > layout.DeepestSubPath:
			p.Unknown = append(p.Unknown, Unknown{Path: full, Why: "it is deeper than any subPath"})
			return
		case depth == layout.SubPathDepth-1 && name == layout.HoldFile:
			p.addHold(Hold{Volume: dir, Path: full, Asked: !slices.Contains(names, layout.WatchDir), Changed: s.pods.modified(dirfd.Join(top, dir))})
		case depth < layout.SubPathDepth, point == nil && p.leadsToSubPaths(rel):
			s.readSubPaths(p, rel)
		case layout.IsSubPathIndex(name), depth == layout.SubPathDepth && point != nil:
			if point != nil {
				point.Role = layout.OnSubPath
			}
			p.SubPaths = append(p.SubPaths, s.readTarget(full))
			p.addSubPath(top, rel)
		default:
			s.readSubPaths(p, rel)
		}
	}
}

func (p *Pod) addHold(h Hold) {
	p.Holds = append(p.Holds, h)
	for _, point := range p.Points {
		if path.Base(layout.EphemeralVolumeOf(strings.TrimPrefix(point.Path, p.Path+"/"))) == h.Volume {
			point.Held = true
		}
	}
}

// leadsToSubPaths reports whether a path within SubPathsDir is a part of a volume's name, or a container's directory.
// Either can be a number, as a mount point's name is.
func (p *Pod) leadsToSubPaths(rel string) bool {
	return slices.ContainsFunc(p.Volumes, func(v *Volume) bool {
		name := layout.NestedName(v.Name)
		return dirfd.Within("/"+name, "/"+rel) || path.Dir(rel) == name
	})
}

func (p *Pod) addSubPath(top, rel string) {
	name := path.Dir(path.Dir(rel))
	i := slices.IndexFunc(p.Volumes, func(v *Volume) bool { return !v.Block && (v.Name == name || layout.NestedName(v.Name) == name) })
	if i < 0 {
		// That is how a subPath of a hostPath volume looks too, since such a volume has no directory.
		i = len(p.Volumes)
		p.Volumes = append(p.Volumes, &Volume{Name: name, Target: Target{Path: dirfd.Join(top, name)}})
	}
	p.Volumes[i].SubPaths = append(p.Volumes[i].SubPaths, dirfd.Join(top, rel))
}
