package ensure

import (
	"maps"
	"sync"

	"github.com/unstick/unstick/internal/mounttable"
)

// request is the part of a Spec that is compared. It holds no secret.
type request struct {
	source, fstype string
	flags          uintptr
}

func (s Spec) request() request { return request{s.Source, s.FSType, s.flags()} }

// made holds what was asked for each mount that this process made. A FUSE server or a helper may give
// its mount any name and flags, and a repeated call must still know it.
var made = struct {
	sync.Mutex
	requests map[mounttable.Mount]request
}{requests: map[mounttable.Mount]request{}}

// key drops what changes while a mount stays the same.
func key(m *mounttable.Mount) mounttable.Mount {
	k := *m
	k.Tags, k.SuperOptions = "", ""
	return k
}

func (c call) remember() {
	table, shown, err := listed(c.point)
	if err != nil || shown.Point != c.point {
		return // the next call then goes by the table alone
	}
	made.Lock()
	defer made.Unlock()
	maps.DeleteFunc(made.requests, func(m mounttable.Mount, _ request) bool { return table.ByID(m.ID) == nil })
	made.requests[key(shown)] = c.request()
}

func recall(shown *mounttable.Mount) (request, bool) {
	made.Lock()
	defer made.Unlock()
	asked, found := made.requests[key(shown)]
	return asked, found
}
