package unmount

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// recentFacts lets the mount points of one walk share a reading of the table, and a scan for holders. With one of
// each for every mount point, the walk's time would grow with the square of its mounts. A nil value recalls nothing.
type recentFacts struct {
	eng *engine.Engine

	mu sync.Mutex
	// asked counts the mount points that have needed a table.
	asked   int
	table   *mounttable.Table
	holders *holders.Result
	expires time.Time
}

const (
	// Nearly every volume has fewer such mount points than this, and each of them gets fresh facts.
	freshMountPoints = 16
	// Facts are kept for so many times as long as they took to get.
	keptTimes = 10
)

// recall returns a recent table that has the mount with that ID at path, or nil.
func (f *recentFacts) recall(id int, path string) *mounttable.Table {
	if f == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.asked++; f.asked <= freshMountPoints {
		return nil
	}
	if began := f.eng.Now(); began.After(f.expires) {
		f.table, _ = f.eng.Mounts.Read() // the caller's own read reports a failure
		f.holders, f.expires = nil, f.eng.Now().Add(keptTimes*f.eng.Since(began))
	}
	if f.mountAt(id, path) == nil {
		return nil
	}
	return f.table
}

func (f *recentFacts) mountAt(id int, path string) *mounttable.Mount {
	if f.table == nil || f.table.ByID(id) == nil || f.table.ByID(id).Point != path {
		return nil
	}
	return f.table.ByID(id)
}

// showsMoreThanOneMount reports whether the mount was last seen with a child or in a stack, and so needs a table anyway.
func (f *recentFacts) showsMoreThanOneMount(id int, path string) bool {
	if f == nil {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.mountAt(id, path)
	return m != nil && (len(f.table.Children(m)) > 0 || len(f.table.Stack(m)) > 1)
}

// holdersOn returns the mount point's part of a recent scan of the whole volume.
func (f *recentFacts) holdersOn(ctx context.Context, point *mounttable.MountPoint, volume string) holders.Result {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.table != point.Table {
		return f.eng.Holders.On(ctx, map[mounttable.Place]bool{point.Place: true}, holders.EveryHolder)
	}
	if f.holders == nil {
		places := map[mounttable.Place]bool{}
		for _, m := range f.table.Under(volume) {
			place, _ := f.table.PlaceUnder(m)
			places[place] = true
		}
		began := f.eng.Now()
		found := f.eng.Holders.On(ctx, places, holders.EveryHolder)
		f.holders, f.expires = &found, f.expires.Add((1+keptTimes)*f.eng.Since(began))
	}
	found := *f.holders
	found.Holds = slices.DeleteFunc(slices.Clone(found.Holds), func(hold holders.Hold) bool { return !slices.Contains(hold.Places, point.Place) })
	return found
}
