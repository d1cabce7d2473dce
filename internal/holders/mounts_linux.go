package holders

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// Hold is one holder's use of one mount.
type Hold struct {
	Holder report.Holder
	Mount  mounttable.Located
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
var scans deadline.Group[[]Result]

const scanLimit = 10 * time.Second

// On finds who holds the mounts on a place, or their descendants, in own and in every other namespace.
// Those are the mounts that evicting the place would drop.
func On(ctx context.Context, own *mounttable.Table, place mounttable.Place) Result {
	return OnEach(ctx, own, []mounttable.Place{place})[0]
}

// OnEach is On for several places, in one pass over the processes.
func OnEach(ctx context.Context, own *mounttable.Table, places []mounttable.Place) []Result {
	if len(places) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, deadline.Share(ctx, scanLimit))
	defer cancel()
	results, err := scans.Do(ctx, fmt.Sprint(places[0]), func() ([]Result, error) { return scan(ctx, own, places) })
	if err != nil {
		// Without its cause, since this deadline is not the caller's.
		return slices.Repeat([]Result{{CutShort: true, Incomplete: fmt.Errorf("the scan for holders did not finish: %s", err.Error())}}, len(places))
	}
	return results
}

func scan(ctx context.Context, own *mounttable.Table, places []mounttable.Place) ([]Result, error) {
	all, err := tasks()
	if err != nil {
		return nil, err
	}
	views := newViews(own)
	for _, t := range all {
		views.add(t)
	}
	results := make([]Result, len(places))
	affected := make([]map[int]mounttable.Located, len(places))
	devices := map[mounttable.Device]bool{}
	// A mapping can show another device than the table does, as on btrfs and overlay.
	anyDevice := false
	incomplete := cmp.Or(blindSpot(), views.failure)
	for i, place := range places {
		results[i] = Result{Elsewhere: views.tables[1:], Incomplete: incomplete}
		affected[i] = views.mountsOn(place)
		for _, m := range affected[i] {
			devices[m.Device] = true
			anyDevice = anyDevice || m.MayHoldDisk() && m.Device.Major == 0
		}
	}
	wanted := func(device mounttable.Device) bool { return anyDevice || devices[device] }
	for _, t := range all {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		references, err := t.references(wanted)
		for i := range places {
			for _, r := range references {
				if m, held := affected[i][r.mountID]; held {
					results[i].Holds = append(results[i].Holds, Hold{Holder: t.holder(r.use), Mount: m, Link: r.link})
				}
			}
			// A process that is closed to us matters only if it lives where one of the mounts is.
			if err != nil && results[i].Incomplete == nil && views.seesAny(t, affected[i]) {
				results[i].Incomplete = fmt.Errorf("pid %d cannot be inspected (that needs CAP_SYS_PTRACE): %s", t.pid, err.Error())
			}
		}
	}
	return results, nil
}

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

// mountsOn finds a copy in another namespace by its place, since it has an ID of its own.
func (v *views) mountsOn(place mounttable.Place) map[int]mounttable.Located {
	found := map[int]mounttable.Located{}
	own := v.tables[0]
	ours := own.Subtrees(own.On(place)...)
	for _, table := range v.tables {
		for _, m := range table.Subtrees(append(table.On(place), v.chrootsInto(ours, table)...)...) {
			if _, seen := found[m.ID]; !seen {
				found[m.ID] = mounttable.Located{Mount: m, Table: table}
			}
		}
	}
	return found
}

// chrootsInto returns the root of a table if that may be a copy of one of our mounts.
// A process whose root is such a copy cannot see where it is mounted.
func (v *views) chrootsInto(ours []*mounttable.Mount, table *mounttable.Table) []*mounttable.Mount {
	root, ownRoot := table.Root(), v.tables[0].Root()
	if root == nil || ownRoot == nil || root.Shows(ownRoot) || !slices.ContainsFunc(ours, root.Shows) {
		return nil
	}
	return []*mounttable.Mount{root}
}

func (v *views) seesAny(t task, mounts map[int]mounttable.Located) bool {
	table := v.byTask[t]
	if table == nil {
		return false
	}
	for id := range mounts {
		if table.ByID(id) != nil {
			return true
		}
	}
	return false
}
