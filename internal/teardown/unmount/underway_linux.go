package unmount

import (
	"slices"
	"sync"
)

// underWay lists, in order, the removals that have read the table and have not ended. Two that took a file system's
// last two mounts at the same time would otherwise each count on the other's to stay.
var underWay removalList

type removalList struct {
	mu       sync.Mutex
	removals []*removal
}

// before lists r, and returns the mount points of the removals that were listed earlier.
func (l *removalList) before(r *removal) map[string]bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	earlier := map[string]bool{}
	for _, other := range l.removals {
		if other == r {
			return earlier
		}
		earlier[other.entry.Path] = true
	}
	l.removals = append(l.removals, r)
	return earlier
}

func (l *removalList) leave(r *removal) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.removals = slices.DeleteFunc(l.removals, func(other *removal) bool { return other == r })
}
