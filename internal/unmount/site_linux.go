package unmount

import (
	"errors"
	"slices"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/mounttable"
)

// site is what the table says about one mount point.
type site struct {
	table *mounttable.Table
	place mounttable.Place
	// layers is the stack that the path leads to, from the bottom up. It is empty if all the mounts are hidden.
	layers []*mounttable.Mount
	// mounts is all that an eviction would drop in this namespace.
	mounts []*mounttable.Mount
}

var errUnlisted = errors.New("the kernel has a mount there that this process's mount table does not list; it may be another namespace's")

// What a look at an entry can find, other than a mount's ID.
const (
	unmounted = -1
	// unaskable is for a mount that fails even a lookup, as a stale NFS root can.
	unaskable = -2
)

// survey reads the table. top is the ID of the mount that the entry leads to, or one of the above.
func survey(e at.Entry, top int) (*site, error) {
	table, err := mounttable.Read()
	if err != nil {
		return nil, err
	}
	s := &site{table: table}
	path := e.Path
	if m := table.ByID(top); m != nil {
		// The table's own path is the one that counts: ours is stale if an ancestor has been renamed.
		s.layers = table.Stack(m)
		if path = m.Point; s.layers[0].ParentID != e.DirMount {
			return nil, errUnlisted
		}
	}
	dirMount := table.ByID(e.DirMount)
	if dirMount == nil {
		return nil, errUnlisted
	}
	if bottom := table.ChildAt(dirMount, path); top == unaskable && bottom != nil {
		s.layers = table.Stack(bottom)
	}
	s.place = dirMount.PlaceOf(path)
	if s.mounts = table.Subtrees(table.On(s.place)...); len(s.mounts) == 0 {
		return nil, errUnlisted
	}
	return s, nil
}

func (s *site) top() *mounttable.Mount {
	if len(s.layers) == 0 {
		return nil
	}
	return s.layers[len(s.layers)-1]
}

// plainLayer returns the top layer if a plain unmount of it is known to harm nobody, in any namespace.
func (s *site) plainLayer() *mounttable.Mount {
	top := s.top()
	if top == nil || len(s.table.Children(top)) > 0 {
		return nil
	}
	if len(s.layers) == 1 || s.table.Parent(top).PeerGroup() == 0 || s.isOwnDuplicate(top) {
		return top
	}
	return nil
}

// foreignEchoOf returns a mount of another path that an unmount of m would take too, or nil.
func (s *site) foreignEchoOf(m *mounttable.Mount, elsewhere []*mounttable.Table) *mounttable.Mount {
	for _, echo := range mounttable.Echoes(m, append([]*mounttable.Table{s.table}, elsewhere...)...) {
		ours := echo.Table.Subtrees(echo.Table.On(s.place)...)
		if !slices.Contains(ours, echo.Mount) && !slices.ContainsFunc(s.mounts, func(m *mounttable.Mount) bool { return m.ID == echo.ID }) {
			return echo.Mount
		}
	}
	return nil
}
