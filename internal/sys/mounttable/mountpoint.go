package mounttable

import (
	"slices"

	"github.com/unstick/unstick/internal/sys/dirfd"
)

// MountPoint is what a table says about one directory entry.
type MountPoint struct {
	Table *Table
	Place Place
	// Layers is the stack that the path leads to, from the bottom up. It is empty if the entry is bare,
	// or if all its mounts are hidden.
	Layers []*Mount
	// Mounts holds all mounts on the entry in this namespace, through whichever path, with their descendants.
	// Those are what keeps rmdir from removing the entry.
	Mounts []*Mount
}

// MountPoint describes the entry at path, whose directory is on dirMount.
func (t *Table) MountPoint(dirMount *Mount, path string) MountPoint {
	p := MountPoint{Table: t, Place: dirMount.PlaceOf(path)}
	on := t.On(p.Place)
	p.Mounts = t.Subtrees(on...)
	for _, m := range on {
		if m.ParentID == dirMount.ID {
			p.Layers = t.Stack(m)
		}
	}
	return p
}

// Top returns the layer that the path shows, or nil.
func (p MountPoint) Top() *Mount {
	if len(p.Layers) == 0 {
		return nil
	}
	return p.Layers[len(p.Layers)-1]
}

// Leaves returns the mounts that umount2 can take: a path leads to each, and nothing is mounted on it.
func (p MountPoint) Leaves() []*Mount {
	if p.Top() == nil {
		return nil
	}
	var leaves []*Mount
	// The bound ends the loop on a table whose IDs were reused during the read.
	for queue, turns := []*Mount{p.Top()}, 0; len(queue) > 0 && turns < len(p.Mounts); queue, turns = queue[1:], turns+1 {
		m := queue[0]
		children := p.Table.Children(m)
		if len(children) == 0 {
			leaves = append(leaves, m)
		}
		queue = append(queue, uncovered(m, children)...)
	}
	return leaves
}

// uncovered returns those of a mount's children that no other child is mounted over.
func uncovered(parent *Mount, children []*Mount) []*Mount {
	if len(children) < 2 {
		return children
	}
	points := make(map[string]bool, len(children))
	for _, child := range children {
		points[child.Point] = true
	}
	var found []*Mount
	for _, child := range children {
		covered := false
		for dir := child.Point; !covered && len(dir) > len(parent.Point); covered = points[dir] {
			dir, _ = dirfd.Split(dir)
		}
		if !covered {
			found = append(found, child)
		}
	}
	return found
}

// PassedThrough returns the mounts in which a lookup of m's path, from the mount point on, has to look up a name.
func (p MountPoint) PassedThrough(m *Mount) []*Mount {
	return slices.DeleteFunc(p.Table.Above(m), func(above *Mount) bool { return len(above.Point) < len(p.Top().Point) })
}
