package ensuremount

import (
	"maps"
	"sync"

	"github.com/unstick/unstick/internal/sys/mounttable"
)

// request is the part of a Spec that is compared. It holds no secret.
type request struct {
	source, fstype string
	flags          uintptr
}

func (s Spec) request() request { return request{s.Source, s.FSType, s.flags()} }

// record is what this process knows of a mount that it made.
type record struct {
	request
	// unfinished says that Spec.Mounted has failed, and that the mount could not be undone.
	unfinished bool
}

// made holds what was asked for each mount that this process made. A FUSE server or a helper may give
// its mount any name and flags, and a repeated call must still know it.
var made = struct {
	sync.Mutex
	records map[mounttable.Mount]record
}{records: map[mounttable.Mount]record{}}

// key drops what changes while a mount stays the same.
func key(m *mounttable.Mount) mounttable.Mount {
	k := *m
	k.Tags, k.SuperOptions = "", ""
	return k
}

func (c call) remember(unfinished bool) {
	table, shown, err := listed(c.point)
	if err != nil || shown.Point != c.point {
		return // the next call then goes by the table alone
	}
	made.Lock()
	defer made.Unlock()
	maps.DeleteFunc(made.records, func(m mounttable.Mount, _ record) bool { return table.ByID(m.ID) == nil })
	made.records[key(shown)] = record{c.request(), unfinished}
}

func recall(shown *mounttable.Mount) (record, bool) {
	made.Lock()
	defer made.Unlock()
	asked, found := made.records[key(shown)]
	return asked, found
}
