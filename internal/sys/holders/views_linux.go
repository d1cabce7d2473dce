package holders

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// views is the machine's tasks, and the distinct mount tables that they see. The first table is our own.
type views struct {
	tasks   []task
	tables  []*mounttable.Table
	byTask  map[task]*mounttable.Table
	failure error
}

// view includes the root, because a process in a chroot sees only a part of its namespace.
type view struct {
	namespace string
	root      dirfd.Identity
	rootMount int
}

// Elsewhere returns the mount tables of the other namespaces that have a process. If there may be more, unseen says why.
func (s *Scanner) Elsewhere(ctx context.Context) (tables []*mounttable.Table, unseen error) {
	v, err := s.readViews(ctx)
	if err != nil {
		// Without its cause, which the caller would take for its own deadline.
		return nil, fmt.Errorf("the other mount namespaces could not be read: %s", err.Error())
	}
	return v.tables[1:], cmp.Or(BlindSpot(), v.failure)
}

func (s *Scanner) readViews(ctx context.Context) (*views, error) {
	return deadline.Ask(ctx, s.guard, "holders.readViews", "", func() (*views, error) {
		own, err := s.mounts.Read()
		if err != nil {
			return nil, err
		}
		return s.viewsBeside(own)
	})
}

func (s *Scanner) viewsBeside(own *mounttable.Table) (*views, error) {
	all, err := tasks()
	if err != nil {
		return nil, err
	}
	v := &views{tasks: all, tables: []*mounttable.Table{own}, byTask: map[task]*mounttable.Table{}}
	known := map[view]*mounttable.Table{}
	if ours, err := viewOf("/proc/thread-self"); err == nil {
		known[ours] = own
	}
	for _, t := range all {
		key, keyErr := look(s.guard, "holders.viewOf", t, func() (view, error) { return viewOf(t.dir) })
		table := known[key]
		if table == nil || keyErr != nil {
			table = v.readTable(t)
		}
		if v.byTask[t] = table; keyErr == nil {
			known[key] = table
		}
	}
	return v, nil
}

func viewOf(dir string) (view, error) {
	namespace, namespaceErr := os.Readlink(dir + "/ns/mnt")
	rootMount, mountErr := dirfd.TargetMountID(dir + "/root")
	root, rootErr := dirfd.StatTarget(dir + "/root")
	return view{namespace, root.Identity, rootMount}, cmp.Or(namespaceErr, mountErr, rootErr)
}

func (v *views) readTable(t task) *mounttable.Table {
	// Anyone may read this, also of a process that is otherwise closed to them.
	mounts, err := mounttable.ReadFile(t.dir + "/mountinfo")
	if err != nil {
		if !vanished(err) {
			v.failure = fmt.Errorf("the mounts of pid %d cannot be read: %s", t.pid, err.Error())
		}
		return nil
	}
	table := mounttable.NewTable(mounts)
	v.tables = append(v.tables, table)
	return table
}

// placed is a mount that goes with the eviction of any of its places.
type placed struct {
	mounttable.Located
	places []mounttable.Place
}

// mountsOn returns, by ID, the mounts on the places and their descendants, and the places that each table has mounts on.
// It finds a copy in another namespace by its place, since that has an ID of its own.
func (v *views) mountsOn(places map[mounttable.Place]bool) (map[int]placed, map[*mounttable.Table][]mounttable.Place) {
	found, concerned := make(map[int]placed, len(places)), map[*mounttable.Table][]mounttable.Place{}
	add := func(table *mounttable.Table, top *mounttable.Mount, place mounttable.Place) {
		concerned[table] = append(concerned[table], place)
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
		for place := range places {
			for _, m := range table.On(place) {
				add(table, m, place)
			}
		}
	}
	// A process whose root is a copy cannot see where that is mounted, so any mount of the same directory counts.
	shown := sync.OnceValue(func() map[mounttable.Place][]mounttable.Place {
		byContent := map[mounttable.Place][]mounttable.Place{}
		for _, p := range found {
			if p.Table == v.tables[0] {
				byContent[p.Content()] = append(byContent[p.Content()], p.places...)
			}
		}
		return byContent
	})
	ownRoot := v.tables[0].Root()
	for _, table := range v.tables[1:] {
		if root := table.Root(); root != nil && ownRoot != nil && !root.Shows(ownRoot) {
			for _, place := range shown()[root.Content()] {
				add(table, root, place)
			}
		}
	}
	return found, concerned
}
