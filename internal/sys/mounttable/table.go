package mounttable

import (
	"slices"
	"sync"

	"github.com/unstick/unstick/internal/sys/dirfd"
)

// Table is the mounts of one namespace at one moment, as a tree.
type Table struct {
	Mounts []Mount
	// number counts the readings of this process's own table. It is 0 for any other.
	number   uint64
	index    map[int]int
	children map[int][]*Mount
	// These are made at their first use, since most readers of a table do without them.
	byPlace  func() map[Place][]*Mount
	byDevice func() map[Device][]*Mount
}

// NewTable indexes mounts.
func NewTable(mounts []Mount) *Table {
	t := &Table{Mounts: mounts, index: make(map[int]int, len(mounts)), children: map[int][]*Mount{}}
	for i := range mounts {
		// An ID comes twice when it was reused during the read. The later mount is the one that exists.
		t.index[mounts[i].ID] = i
	}
	for i := range mounts {
		if m := &mounts[i]; t.ByID(m.ID) == m && m.ParentID != m.ID {
			t.children[m.ParentID] = append(t.children[m.ParentID], m)
		}
	}
	t.byPlace, t.byDevice = sync.OnceValue(t.indexPlaces), sync.OnceValue(t.indexDevices)
	return t
}

func (t *Table) indexPlaces() map[Place][]*Mount {
	byPlace := make(map[Place][]*Mount, len(t.Mounts))
	for i := range t.Mounts {
		m := &t.Mounts[i]
		if place, ok := t.PlaceUnder(m); ok && t.ByID(m.ID) == m {
			byPlace[place] = append(byPlace[place], m)
		}
	}
	return byPlace
}

func (t *Table) indexDevices() map[Device][]*Mount {
	byDevice := map[Device][]*Mount{}
	for i := range t.Mounts {
		m := &t.Mounts[i]
		byDevice[m.Device] = append(byDevice[m.Device], m)
	}
	return byDevice
}

// withRootMount adds a stand-in for the mount that holds the reader's root, if the table lacks it. The kernel leaves
// it out for a process in a chroot, and the mounts on it would otherwise have no place.
func withRootMount(mounts []Mount, rootID int) []Mount {
	if slices.ContainsFunc(mounts, func(m Mount) bool { return m.ID == rootID }) {
		return mounts
	}
	return slices.Insert(mounts, 0, Mount{ID: rootID, ParentID: rootID, Root: "/", Point: "/"})
}

// ByID returns the mount with that ID, or nil.
func (t *Table) ByID(id int) *Mount {
	if i, ok := t.index[id]; ok {
		return &t.Mounts[i]
	}
	return nil
}

// Parent returns the mount that m is mounted on, or nil if that lies outside the reader's root.
func (t *Table) Parent(m *Mount) *Mount {
	if m.ParentID == m.ID {
		return nil
	}
	return t.ByID(m.ParentID)
}

// Children returns the mounts on m, among them the one that is stacked on it.
func (t *Table) Children(m *Mount) []*Mount { return t.children[m.ID] }

// PlaceUnder returns the directory entry that m is mounted on. It reports false if m has no Parent.
func (t *Table) PlaceUnder(m *Mount) (Place, bool) {
	parent := t.Parent(m)
	if parent == nil || !dirfd.Within(m.Point, parent.Point) {
		return Place{}, false
	}
	return parent.PlaceOf(m.Point), true
}

// On returns the mounts that sit directly on the place, through whichever path, hidden or not.
func (t *Table) On(place Place) []*Mount { return t.byPlace()[place] }

// Of returns the mounts of a file system.
func (t *Table) Of(device Device) []*Mount { return t.byDevice()[device] }

// Beneath returns the mounts on the entries inside the directory at the place, at any depth.
func (t *Table) Beneath(place Place) []*Mount {
	var found []*Mount
	for i := range t.Mounts {
		m := &t.Mounts[i]
		if under, ok := t.PlaceUnder(m); ok && t.ByID(m.ID) == m && under != place && place.Contains(under) {
			found = append(found, m)
		}
	}
	return found
}

// Subtrees returns the mounts and all their descendants, each once.
func (t *Table) Subtrees(roots ...*Mount) []*Mount {
	if len(roots) == 1 && len(t.Children(roots[0])) == 0 {
		return []*Mount{roots[0]} // nearly every mount is such a leaf, and a scan asks about them all
	}
	var all []*Mount
	seen := map[int]bool{}
	for queue := roots[:len(roots):len(roots)]; len(queue) > 0; queue = queue[1:] {
		if m := queue[0]; !seen[m.ID] {
			seen[m.ID] = true
			all = append(all, m)
			queue = append(queue, t.Children(m)...)
		}
	}
	return all
}

// Under returns the mounts that the table lists at or under a path, hidden or not.
func (t *Table) Under(path string) []*Mount {
	var found []*Mount
	for i := range t.Mounts {
		if dirfd.Within(t.Mounts[i].Point, path) {
			found = append(found, &t.Mounts[i])
		}
	}
	return found
}

// Stack returns the layers at m's mount point that m is one of, from the bottom up.
func (t *Table) Stack(m *Mount) []*Mount {
	// The bounds end the loops on a table whose IDs were reused during the read.
	for range t.Mounts {
		parent := t.Parent(m)
		if parent == nil || parent.Point != m.Point {
			break
		}
		m = parent
	}
	var layers []*Mount
	for ; m != nil && len(layers) < len(t.Mounts); m = t.ChildAt(m, m.Point) {
		layers = append(layers, m)
	}
	return layers
}

// IsVisible reports whether m's path leads to m, and not to a mount that covers it or one of its ancestors.
func (t *Table) IsVisible(m *Mount) bool {
	if t.ChildAt(m, m.Point) != nil {
		return false
	}
	for _, passed := range t.lineage(m) {
		for _, sibling := range t.children[passed.ParentID] {
			if sibling.Point != passed.Point && dirfd.Within(passed.Point, sibling.Point) {
				return false
			}
		}
	}
	return true
}

// Covers returns the mounts that keep m's path from leading to m, in an order in which they could be detached.
func (t *Table) Covers(m *Mount) []*Mount {
	var covers []*Mount
	addStack := func(lowest *Mount) {
		var stack []*Mount
		for layer := lowest; layer != nil && len(stack) < len(t.Mounts); layer = t.ChildAt(layer, layer.Point) {
			stack = append(stack, layer)
		}
		slices.Reverse(stack)
		covers = append(covers, stack...)
	}
	for _, passed := range slices.Backward(t.lineage(m)) {
		over := slices.DeleteFunc(slices.Clone(t.children[passed.ParentID]), func(sibling *Mount) bool {
			return sibling.Point == passed.Point || !dirfd.Within(passed.Point, sibling.Point)
		})
		slices.SortFunc(over, func(a, b *Mount) int { return len(a.Point) - len(b.Point) })
		for _, sibling := range over {
			addStack(sibling)
		}
	}
	addStack(t.ChildAt(m, m.Point))
	return covers
}

// Above returns the mounts in which a lookup of m's path has to look up a name, from the inside out.
func (t *Table) Above(m *Mount) []*Mount {
	var above []*Mount
	for _, ancestor := range t.lineage(m) {
		if ancestor.Point != m.Point {
			above = append(above, ancestor)
		}
		m = ancestor
	}
	return above
}

// lineage returns m and its ancestors, from the inside out.
func (t *Table) lineage(m *Mount) []*Mount {
	var all []*Mount
	// The bound ends the loop on a table whose IDs were reused during the read.
	for ; m != nil && len(all) < len(t.Mounts); m = t.Parent(m) {
		all = append(all, m)
	}
	return all
}

// ChildAt returns the child of parent at that mount point, or nil.
func (t *Table) ChildAt(parent *Mount, point string) *Mount {
	for _, child := range t.Children(parent) {
		if child.Point == point {
			return child
		}
	}
	return nil
}

// Root returns the mount at the reader's root directory, or nil if that is not a mount point.
func (t *Table) Root() *Mount {
	for i := range t.Mounts {
		if m := &t.Mounts[i]; m.Point == "/" && t.Parent(m) == nil {
			return m
		}
	}
	return nil
}
