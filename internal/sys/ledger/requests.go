package ledger

import (
	"maps"
	"slices"
	"sync"

	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Request is the part of a request for a mount that a repeated one is compared with. It holds no secret.
type Request struct {
	Source, FSType string
	Flags          uintptr
}

// Record is what this process knows of a mount that it made.
type Record struct {
	Request
	// Unfinished says that Spec.Mounted has failed, and that the mount could not be undone.
	Unfinished bool
}

// Requests holds what was asked for each mount that EnsureMounted made. A FUSE server or a helper may give
// its mount any name and flags, and a repeated call must still know it.
type Requests struct {
	mu      sync.Mutex
	records map[mounttable.Mount]Record
}

// key drops what changes while a mount stays the same.
func key(m *mounttable.Mount) mounttable.Mount {
	k := *m
	k.Tags, k.SuperOptions = "", ""
	return k
}

// Remember keeps the record of m, and drops those of the mounts that the table no longer has.
func (r *Requests) Remember(table *mounttable.Table, m *mounttable.Mount, record Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.records == nil {
		r.records = map[mounttable.Mount]Record{}
	}
	maps.DeleteFunc(r.records, func(old mounttable.Mount, _ Record) bool { return table.ByID(old.ID) == nil })
	r.records[key(m)] = record
}

// Recall returns the record of m, if there is one.
func (r *Requests) Recall(m *mounttable.Mount) (Record, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	record, found := r.records[key(m)]
	return record, found
}

// Wanted is a mount that a call is waiting to make.
type Wanted struct{ Point, Source, FSType, Options string }

// Waiters lists the calls that wait behind another's mount, and would accept that mount if it landed late.
// Were it undone, a volume that mounts more slowly than its callers' deadline would never be mounted.
type Waiters struct {
	mu     sync.Mutex
	listed []*Wanted
}

// Join lists a call until leave is called, which may be more than once.
func (w *Waiters) Join(wanted Wanted) (leave func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listed = append(w.listed, &wanted)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.listed = slices.DeleteFunc(w.listed, func(other *Wanted) bool { return other == &wanted })
	}
}

// Want reports whether a call is waiting for that mount.
func (w *Waiters) Want(wanted Wanted) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.listed, func(other *Wanted) bool { return *other == wanted })
}
