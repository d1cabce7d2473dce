package holders

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// Hold is one holder's use of one mount.
type Hold struct {
	Holder report.Holder
	Mount  mounttable.Located
	// Places holds those of the places that were asked about whose eviction would drop the mount.
	Places []mounttable.Place
	// Link leads to the held file. It is empty when the holder is no process.
	Link string
}

// Result is what a scan found.
type Result struct {
	Holds []Hold
	// Elsewhere holds the tables of the other namespaces that could be seen.
	Elsewhere []*mounttable.Table
	// Incomplete says why there may be holders that were not found. It is nil after a complete scan.
	Incomplete error
	// CutShort says that the scan did not even cover the processes that can be seen.
	CutShort bool
}

// Holders lists each holder once.
func Holders(holds []Hold) []report.Holder {
	var all []report.Holder
	for _, hold := range holds {
		if !slices.Contains(all, hold.Holder) {
			all = append(all, hold.Holder)
		}
	}
	return all
}

// Reading a process's mappings waits for its memory lock, which it may hold while it is stuck in a hung mount.
var scans deadline.Group[Result]

// A scan may take twice the usual share of the time that is left, since little follows it.
const scanLimit = 10 * time.Second

// On finds who holds the mounts on a place, or their descendants, in own and in every other namespace.
// Those are the mounts that evicting the place would drop.
func On(ctx context.Context, own *mounttable.Table, place mounttable.Place) Result {
	result := within(ctx, fmt.Sprint(place), own, map[mounttable.Place]bool{place: true})
	result.Incomplete = cmp.Or(blindSpot(), result.Incomplete)
	return result
}

// OnEach is On for many places, in one pass. It is for a report: processes that /proc does not list go unmentioned.
func OnEach(ctx context.Context, own *mounttable.Table, places map[mounttable.Place]bool) Result {
	if len(places) == 0 {
		return Result{}
	}
	return within(ctx, "", own, places)
}

func within(ctx context.Context, key string, own *mounttable.Table, places map[mounttable.Place]bool) Result {
	ctx, cancel := context.WithTimeout(ctx, 2*deadline.Share(ctx, scanLimit/2))
	defer cancel()
	result, err := scans.Do(ctx, key, func() (Result, error) { return scan(ctx, own, places) })
	if err != nil {
		// Without its cause, since this deadline is not the caller's.
		return Result{CutShort: true, Incomplete: fmt.Errorf("the scan for holders did not finish: %s", err.Error())}
	}
	return result
}

func scan(ctx context.Context, own *mounttable.Table, places map[mounttable.Place]bool) (Result, error) {
	all, err := tasks()
	if err != nil {
		return Result{}, err
	}
	views := newViews(own)
	for _, t := range all {
		views.add(t)
	}
	mounts, concerned := views.mountsOn(places)
	devices := map[mounttable.Device]bool{}
	// A mapping can show another device than the table does, as on btrfs and overlay.
	anyDevice := false
	for _, m := range mounts {
		devices[m.Device] = true
		anyDevice = anyDevice || m.MayHoldDisk() && m.Device.Major == 0
	}
	result := Result{Elsewhere: views.tables[1:], Incomplete: views.failure}
	for _, t := range all {
		if ctx.Err() != nil {
			return Result{}, ctx.Err()
		}
		references, err := t.references(func(device mounttable.Device) bool { return anyDevice || devices[device] })
		// A process that is closed to us matters only if it lives where one of the mounts is.
		if err != nil && result.Incomplete == nil && concerned[views.byTask[t]] {
			result.Incomplete = fmt.Errorf("pid %d cannot be inspected (that needs CAP_SYS_PTRACE): %s", t.pid, err.Error())
		}
		for _, r := range references {
			if m, held := mounts[r.mountID]; held {
				result.Holds = append(result.Holds, Hold{Holder: t.holder(r.use), Mount: m.Located, Places: m.places, Link: r.link})
			}
		}
	}
	return result, nil
}
