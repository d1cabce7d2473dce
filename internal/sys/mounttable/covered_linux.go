package mounttable

import (
	"slices"
	"strings"
	"sync"

	"github.com/unstick/unstick/internal/sys/dirfd"
)

const coversRemembered = 256

// MayCover reports whether the mount that holds dir may cover mounts at or under path, which lies under dir,
// on directories other than those that it shows itself. Removing the path would leave those in the table.
func (r *Reader) MayCover(dir dirfd.Dir, path string) (bool, error) {
	var points []string
	var err error
	if unique, ok := uniqueID(dir.FD, ""); ok {
		points, err = r.remembered(identity{unique: unique}, func() ([]string, error) {
			table, err := r.Read()
			if err != nil {
				return nil, err
			}
			return table.coveredBy(table.ByID(dir.Mount)), nil
		})
	} else {
		var table *Table
		if table, err = r.tableThatLists(dir.Mount, dir.FD, "", path); err != nil {
			return false, err
		}
		points, err = r.remembered(identity{table: table.number, id: dir.Mount}, func() ([]string, error) { return table.coveredBy(table.ByID(dir.Mount)), nil })
	}
	return slices.ContainsFunc(points, func(point string) bool { return dirfd.Within(point, path) }), err
}

// identity names one mount for good: by its unique ID, or where the kernel has none, by its ID in one reading of the table.
type identity struct {
	unique, table uint64
	id            int
}

// remembered returns a mount's list, and makes it if nobody has. A failure is not kept.
func (r *Reader) remembered(mount identity, makeList func() ([]string, error)) ([]string, error) {
	r.mu.Lock()
	list := r.covered[mount]
	if list == nil {
		if len(r.covered) >= coversRemembered {
			clear(r.covered)
		}
		list = sync.OnceValues(makeList)
		r.covered[mount] = list
	}
	r.mu.Unlock()
	points, err := list()
	if err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.covered, mount)
	}
	return points, err
}

// coveredBy returns the mount points that cover keeps out of reach.
// It leaves out the mounts on the cover's own directories, which go when those are removed.
func (t *Table) coveredBy(cover *Mount) []string {
	if cover == nil {
		return nil
	}
	var points []string
	for _, m := range t.Under(cover.Point) {
		if m.Point == cover.Point || t.CoverOf(m, cover) == nil {
			continue
		}
		if place, ok := t.PlaceUnder(m); !ok || place != cover.PlaceOf(m.Point) {
			// A part of the table's text would keep all of it alive.
			points = append(points, strings.Clone(m.Point))
		}
	}
	return points
}

// CoverOf takes a mount, and the one in which the path to its mount point ends. It returns the mount that leads
// that path astray: the first on the way to end that m does not descend from. It is nil if m descends from end.
func (t *Table) CoverOf(m, end *Mount) *Mount {
	if m.ParentID == end.ID {
		return nil
	}
	ancestors := t.lineage(m)
	var cover *Mount
	for _, passed := range t.lineage(end) {
		if slices.Contains(ancestors, passed) {
			break
		}
		cover = passed
	}
	return cover
}
