package survey

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Point is a mount point, with its place in the kubelet's layout and what it answered.
type Point struct {
	mounttable.MountPoint
	Path string
	// Hidden holds the mounts that neither the path nor an unmount of the layers reaches.
	Hidden []*mounttable.Mount
	// Outer is the nearest mount point that this one lies in, and Inner the reverse. A SelfBind is nobody's Outer.
	Outer *Point
	Inner []*Point

	Role layout.Role
	// Own marks the tmpfs that the kubelet made for an ephemeral volume.
	Own bool
	// SelfBind marks a directory outside the pods' that is bound over itself, and so shows what it covers.
	// Only these two kinds of mount are ever entered.
	SelfBind bool
	// Held marks a mount point on or in a volume that has a Hold.
	Held bool
	// OnFile says that the mount point is known to be no directory.
	OnFile bool

	Health report.Health
	// Cause says why the mount is not healthy. It is nil if the mount was not asked.
	Cause error
	// Failing says of a mount whose Health is report.Dead that its error may pass. Its server is alive.
	Failing bool
	// NeverAnswered says of a silent FUSE mount that the kernel has no attributes from its daemon, not even old ones.
	NeverAnswered bool
	// Slow is how long a healthy mount left a question open, if that is worth a word.
	Slow time.Duration
	// ReadOnly says why the file system takes no writes although its mount would, or is empty.
	ReadOnly string
	Holders  []report.Holder
	// FrozenWriters are blocked in the mount's disk because it is frozen. They are not looked for in a running pod's.
	FrozenWriters []report.Holder
}

// Visible returns the mount that the path leads to. It is nil if there is none, and for a nil Point.
func (p *Point) Visible() *mounttable.Mount {
	if p == nil {
		return nil
	}
	return p.Top()
}

// First returns a mount that stands for the mount point.
func (p *Point) First() *mounttable.Mount {
	if len(p.Layers) > 0 {
		return p.Layers[0]
	}
	return p.Hidden[0]
}

// Broken reports whether the mount is dead or hung.
func (p *Point) Broken() bool { return p.Health == report.Dead || p.Health == report.Hung }

// Dead reports whether nothing can revive the mount.
func (p *Point) Dead() bool { return p.Health == report.Dead && !p.Failing }

// ShowsDeletedDirectory reports whether the mount is dead only for that reason, which is not its file system's.
func (p *Point) ShowsDeletedDirectory() bool { return p.Dead() && errors.Is(p.Cause, syscall.ENOENT) }

// SilentFUSE reports whether the mount's daemon is alive and answers nothing.
func (p *Point) SilentFUSE() bool { return p.Health == report.Hung && p.Top().IsFUSE() }

// Persistent reports whether removing the mount takes a persistent volume, staged or published, or a driver's own mount.
func (p *Point) Persistent() bool {
	role := p.Outermost().Role
	return !role.IsEphemeral() && role != layout.OnSubPath
}

// Outermost returns the mount point at which p can be removed. Removing one inside somebody else's mount would remove
// their directory, so there it is the outer mount that has to go.
func (p *Point) Outermost() *Point {
	for p.Outer != nil && (!p.Outer.Own || len(p.Layers) == 0) {
		p = p.Outer
	}
	return p
}

// PointsIn groups the mounts beneath a directory, which lies in dirMount, by mount point. Outer ones come first.
// It takes time in proportion to the table. If passSelfBinds is set, it marks each SelfBind and looks through it.
// It leaves out the paths that are in except.
func PointsIn(table *mounttable.Table, dirMount *mounttable.Mount, dir string, passSelfBinds bool, except map[string]*Point) []*Point {
	byPath := mountsBeneath(table, dirMount, dir, except)
	maps.DeleteFunc(byPath, func(path string, _ []*mounttable.Mount) bool { return except[path] != nil })
	var points []*Point
	known := map[string]*Point{}
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		p := &Point{Path: path, Health: report.Unknown}
		var holder *mounttable.Mount
		for above := path; holder == nil && len(above) > len(dir); {
			above, _ = dirfd.Split(above)
			if outer := known[above]; outer != nil {
				if holder = outer.Visible(); p.Outer == nil && !outer.SelfBind {
					p.Outer, outer.Inner = outer, append(outer.Inner, p)
				}
			}
		}
		if holder == nil {
			holder = dirMount
		}
		p.MountPoint = table.MountPoint(holder, path)
		p.Hidden = hiddenAmong(table, byPath[path], p.Layers)
		if top := p.Visible(); passSelfBinds && top != nil && p.Outer == nil {
			p.SelfBind = mounttable.Place{Device: top.Device, Path: top.Root} == holder.PlaceOf(path)
		}
		known[path], points = p, append(points, p)
	}
	return points
}

func mountsBeneath(table *mounttable.Table, dirMount *mounttable.Mount, dir string, except map[string]*Point) map[string][]*mounttable.Mount {
	dirPlace := dirMount.PlaceOf(dir)
	byPath := map[string][]*mounttable.Mount{}
	for i := range table.Mounts {
		m := &table.Mounts[i]
		if m.ParentID == dirMount.ID && (except[m.Point] != nil || !dirfd.Within(m.Point, dir)) {
			continue // most mounts end here: this view shows them at their own path, which is not wanted
		}
		if dirfd.Within(m.Point, dir) {
			byPath[m.Point] = append(byPath[m.Point], m)
		} else if place, ok := table.PlaceUnder(m); ok && place.Device == dirPlace.Device && dirfd.Within(place.Path, dirPlace.Path) {
			// It was mounted through another view of the directory, and blocks rmdir all the same.
			path := dirfd.Join(dir, strings.TrimPrefix(place.Path, dirPlace.Path))
			byPath[path] = append(byPath[path], m)
		}
	}
	delete(byPath, dir)
	return byPath
}

// hiddenAmong leaves out the layers, and the copies that an unmount of the layers takes with it: it propagates to the
// peers and slaves of each layer's parent. A kubelet root that is a bind of a shared directory has such a copy of every
// mount, and is healthy.
func hiddenAmong(table *mounttable.Table, mounts, layers []*mounttable.Mount) []*mounttable.Mount {
	if slices.Equal(mounts, layers) {
		return nil
	}
	visible, reached := map[*mounttable.Mount]bool{}, map[int]bool{}
	for _, m := range layers {
		visible[m] = true
		if parent := table.Parent(m); parent != nil && parent.PeerGroup() != 0 {
			reached[parent.PeerGroup()] = true
		}
	}
	return slices.DeleteFunc(mounts, func(m *mounttable.Mount) bool {
		parent := table.Parent(m)
		return visible[m] || parent != nil && parent.ReceivesFrom(reached)
	})
}

// AssignRoles gives the mount points in the pods directory their roles, and tells the kubelet's own tmpfs from others.
func AssignRoles(table *mounttable.Table, podsDir string, points []*Point) {
	// The oldest mount of each whole memory file system is where it was made.
	origins := map[mounttable.Device]*mounttable.Mount{}
	for i := range table.Mounts {
		if m := &table.Mounts[i]; IsWholeTmpfs(m) && origins[m.Device] == nil {
			origins[m.Device] = m
		}
	}
	for _, p := range points {
		_, inPod, _ := strings.Cut(p.Path[len(podsDir)+1:], "/")
		p.Role = layout.RoleOf(inPod)
		if p.Role == layout.OnEphemeral && len(p.Layers) == 1 && p.Outer == nil && IsWholeTmpfs(p.Top()) {
			here, _ := table.PlaceUnder(p.Top())
			there, _ := table.PlaceUnder(origins[p.Top().Device])
			p.Own = here == there
		}
	}
}

// IsWholeTmpfs reports whether a mount shows all of a file system of a kind that the kubelet makes for a volume.
func IsWholeTmpfs(m *mounttable.Mount) bool { return m.IsMemoryMedium() && m.Root == "/" }

// isOrdinary reports whether p is one working mount, where the layout has one.
func (p *Point) isOrdinary() bool {
	expected := p.Role == layout.Outside || p.Role.ExpectsMount() && (p.Role != layout.OnEphemeral || p.Own)
	return expected && len(p.Layers) == 1 && len(p.Hidden) == 0 && !p.Broken()
}
