package heal

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// This file is the part of the plan that keeps the mounts inside a container's dead one. No path leads to them any more,
// so each is made again from the pod's directory.

// nested finds what old shows among the pod's own volumes and files.
func (f *facts) nested(old *mounttable.Mount) (graft, error) {
	if v := f.ownerOf(old); v != nil && f.live(v) != nil && !v.reportOnly {
		return f.successor(v, old)
	}
	if i := slices.IndexFunc(f.inDir, func(m *mounttable.Mount) bool { return m.Shows(old) && m.Source == old.Source }); i >= 0 {
		return like(old, f.inDir[i], ""), nil
	}
	// Whatever has that name now is another file.
	if !strings.HasSuffix(old.Root, deletedMark) && f.home.PlaceOf(f.dir).Contains(old.Content()) {
		return like(old, f.home, relative(old.Root, f.home.Root)), nil
	}
	return graft{}, fmt.Errorf("%s is mounted inside it, on %s, and is none of the pod's volumes", old, report.Quote(old.Point))
}

// withDropped adds the mounts that were inside m until a failed lookup made the kernel drop them. Without them,
// a write that is meant for another volume would land in this one.
func (f *facts) withDropped(c *container, m *mounttable.Mount, tree []graft) ([]graft, error) {
	isDropped := func(point string) bool {
		return dirfd.Within(point, m.Point) && !slices.ContainsFunc(tree, func(g graft) bool { return g.at == relative(point, m.Point) })
	}
	if c.declaredAt(m.Point) == nil {
		// The kubelet sets up only the volumes that some container uses.
		if i := slices.IndexFunc(f.volumes, f.isInNoContainer); i >= 0 {
			return nil, fmt.Errorf("no running container has the volume %s, which may have been mounted inside it", report.Quote(f.volumes[i].name))
		}
		if lost := f.missingSubPath(c); lost != nil {
			return nil, fmt.Errorf("the container has lost its subPath %s, which may have been mounted inside it", report.Quote(relative(lost.Point, f.dir)))
		}
		if i := slices.IndexFunc(c.configured, isDropped); i >= 0 {
			return nil, lostMount(c.configured[i])
		}
		return tree, nil
	}
	for _, d := range c.declared {
		if !isDropped(d.Point) {
			continue
		}
		if d.Source == "" {
			return nil, lostMount(d.Point)
		}
		source := dirfd.Join(f.dir, d.Source)
		g := graft{from: cmp.Or(mountAt(f.inDir, source), f.home), at: relative(d.Point, m.Point)}
		if g.path = relative(source, g.from.Point); d.ReadOnly {
			g.flags = unix.MS_RDONLY
		}
		tree = append(tree, g)
	}
	slices.SortStableFunc(tree, func(a, b graft) int { return cmp.Compare(len(a.at), len(b.at)) })
	return tree, nil
}

func lostMount(point string) error {
	return fmt.Errorf("the mount on %s has been lost, and its source is not known", report.Quote(point))
}

// missingSubPath returns a subPath that the kubelet has made for the container, and of which that has no copy, or nil.
func (f *facts) missingSubPath(c *container) *mounttable.Mount {
	unclaimed := slices.Clone(c.mounts)
	for _, m := range f.inDir {
		dir, index := dirfd.Split(m.Point)
		isCurrent := layout.IsSubPathIndex(index) && !strings.Contains(index, layout.StaleMark)
		if !isCurrent || path.Base(dir) != c.name || !dirfd.Within(dir, dirfd.Join(f.dir, layout.SubPathsDir)) {
			continue
		}
		// The devices differ if only one of the two has been healed.
		i := slices.IndexFunc(unclaimed, func(inside *mounttable.Mount) bool { return alike(m, inside) && directoryOf(m) == directoryOf(inside) })
		if i < 0 {
			return m
		}
		unclaimed = slices.Delete(unclaimed, i, i+1)
	}
	return nil
}

func (f *facts) isInNoContainer(v *volume) bool {
	if v.wanted || v.persistent && (v.published == nil || health.IsStandIn(v.published)) {
		return false // its copies may be of a file system that is no longer on its path
	}
	isCopy := func(m *mounttable.Mount) bool {
		if v.published == nil {
			return f.home.PlaceOf(v.point).Contains(m.Content())
		}
		return shows(v.published, m)
	}
	return !slices.ContainsFunc(f.containers, func(c *container) bool { return slices.ContainsFunc(c.mounts, isCopy) })
}
