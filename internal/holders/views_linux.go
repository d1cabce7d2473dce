package holders

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/mounttable"
)

// views is the distinct mount tables that the machine's processes see. The first is our own.
type views struct {
	tables  []*mounttable.Table
	byKey   map[viewKey]*mounttable.Table
	byTask  map[task]*mounttable.Table
	failure error
}

// viewKey includes the root, because a process in a chroot sees only a part of its namespace.
type viewKey struct {
	namespace string
	root      at.Identity
	rootMount int
}

func newViews(own *mounttable.Table) *views {
	v := &views{tables: []*mounttable.Table{own}, byKey: map[viewKey]*mounttable.Table{}, byTask: map[task]*mounttable.Table{}}
	if key, known := keyOf("/proc/thread-self"); known {
		v.byKey[key] = own
	}
	return v
}

func keyOf(dir string) (key viewKey, known bool) {
	namespace, namespaceErr := os.Readlink(dir + "/ns/mnt")
	rootMount, mountErr := at.TargetMountID(dir + "/root")
	root, rootErr := at.StatTarget(dir + "/root")
	return viewKey{namespace, root.Identity, rootMount}, cmp.Or(namespaceErr, mountErr, rootErr) == nil
}

func (v *views) add(t task) {
	key, known := keyOf(t.dir)
	if known && v.byKey[key] != nil {
		v.byTask[t] = v.byKey[key]
		return
	}
	// Anyone may read this, also of a process that is otherwise closed to them.
	mounts, err := mounttable.ReadFile(t.dir + "/mountinfo")
	if err != nil {
		if !vanished(err) {
			v.failure = fmt.Errorf("the mounts of pid %d cannot be read: %s", t.pid, err.Error())
		}
		return
	}
	table := mounttable.NewTable(mounts)
	v.tables = append(v.tables, table)
	v.byTask[t] = table
	if known {
		v.byKey[key] = table
	}
}

// placed is a mount that goes with the eviction of any of its places.
type placed struct {
	mounttable.Located
	places []mounttable.Place
}

// mountsOn returns, by ID, the mounts on the places and their descendants, and the tables that have any.
// It finds a copy in another namespace by its place, since that has an ID of its own.
func (v *views) mountsOn(places map[mounttable.Place]bool) (map[int]placed, map[*mounttable.Table]bool) {
	found, concerned := map[int]placed{}, map[*mounttable.Table]bool{}
	add := func(table *mounttable.Table, top *mounttable.Mount, place mounttable.Place) {
		concerned[table] = true
		for _, m := range table.Subtrees(top) {
			p, seen := found[m.ID]
			if !seen {
				p.Located = mounttable.Located{Mount: m, Table: table}
			}
			if !slices.Contains(p.places, place) {
				p.places = append(p.places, place)
			}
			found[m.ID] = p
		}
	}
	for _, table := range v.tables {
		for i := range table.Mounts {
			if place, ok := table.PlaceUnder(&table.Mounts[i]); ok && places[place] {
				add(table, &table.Mounts[i], place)
			}
		}
	}
	// A process whose root is a copy cannot see where that is mounted, so any mount of the same directory counts.
	shown := map[mounttable.Place][]mounttable.Place{}
	for _, p := range found {
		if content := p.PlaceOf(p.Point); p.Table == v.tables[0] {
			shown[content] = append(shown[content], p.places...)
		}
	}
	ownRoot := v.tables[0].Root()
	for _, table := range v.tables[1:] {
		if root := table.Root(); root != nil && ownRoot != nil && !root.Shows(ownRoot) {
			for _, place := range shown[root.PlaceOf("/")] {
				add(table, root, place)
			}
		}
	}
	return found, concerned
}
