package ledger

import (
	"slices"
	"sync"
)

// Removals lists, in order, the removals that have read the table and have not ended. Two that took a file system's
// last two mounts at the same time would otherwise each count on the other's to stay.
type Removals struct {
	mu     sync.Mutex
	listed []*Removal
}

// Removal is one call's work on the mount point at Path.
type Removal struct{ Path string }

// Join lists r unless it is listed, and returns the mount points of the removals that were listed before it.
func (l *Removals) Join(r *Removal) (earlier map[string]bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	earlier = map[string]bool{}
	for _, other := range l.listed {
		if other == r {
			return earlier
		}
		earlier[other.Path] = true
	}
	l.listed = append(l.listed, r)
	return earlier
}

// Leave takes r off the list.
func (l *Removals) Leave(r *Removal) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listed = slices.DeleteFunc(l.listed, func(other *Removal) bool { return other == r })
}
