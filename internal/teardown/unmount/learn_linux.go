package unmount

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/decide"
)

// These are the steps of a removal that change nothing.

func (r *removal) look() error {
	top, mounted, err := r.entry.Mounted()
	r.top, r.delegate = top, nil
	switch {
	case mounted:
		r.facts.Entry = decide.Mounted
	case err == nil, errors.Is(err, unix.ENOENT) && !r.policy.OneLayer:
		r.facts.Entry = decide.Bare
	case r.policy.OneLayer && !errors.Is(err, unix.ESTALE):
		return err
	default:
		r.facts.Entry = decide.Unaskable
	}
	if !mounted || r.needsTable || r.recent.showsMoreThanOneMount(top, r.entry.Path) {
		return nil
	}
	// On failure the table has to tell.
	if m, err := r.eng.Mounts.Recall(r.entry); err == nil && m.ID == top {
		r.setTop(m)
		r.facts.Top = m
		r.facts.Sole = m.ParentID == r.entry.DirMount && r.takesNoChildAlong()
	}
	return nil
}

// takesNoChildAlong is about the unmount of the top layer. umount2 refuses a mount that has children. A delegate might
// take them along, so then the kernel has to call the mount idle, unless the caller has asked for just what umount(8) does.
func (r *removal) takesNoChildAlong() bool {
	return r.delegate == nil || r.policy.OneLayer || isIdle(r.entry)
}

func (r *removal) setTop(m *mounttable.Mount) {
	if r.top = m.ID; r.DelegateFor != nil {
		r.delegate = r.DelegateFor(m)
	}
	r.facts.Delegated = r.delegate != nil
}

// readTable fills in facts.Point. That has no Table where the table does not agree with the last look at the entry.
func (r *removal) readTable() error {
	if !r.Ephemeral && !r.SubPath {
		r.facts.Leaving = r.eng.Removals.Join(&r.listed)
	}
	var table *mounttable.Table
	if r.facts.Recalled {
		r.facts.Holders, r.facts.Uses = nil, nil
	}
	if !r.hasReadTable {
		table = r.recent.recall(r.top, r.entry.Path)
	}
	if r.hasReadTable, r.facts.Recalled = true, table != nil; table == nil {
		var err error
		if table, err = r.eng.Mounts.Read(); err != nil {
			return err
		}
	}
	r.facts.Point, r.facts.IsVolume = &mounttable.MountPoint{}, r.facts.IsVolume || layout.IsVolumeMountPoint(r.entry.Path)
	dirMount, path := table.ByID(r.entry.DirMount), r.entry.Path
	if m := table.ByID(r.top); m != nil && r.facts.Entry == decide.Mounted {
		path = m.Point // ours is stale if an ancestor has been renamed
	}
	if dirMount == nil || !dirfd.Within(path, dirMount.Point) {
		return nil
	}
	point := table.MountPoint(dirMount, path)
	switch top := point.Top(); {
	case r.facts.Entry == decide.Bare:
		point.Layers = nil // the entry may be in a private view, which has none of them
	case r.facts.Entry == decide.Mounted && !slices.ContainsFunc(point.Layers, func(m *mounttable.Mount) bool { return m.ID == r.top }):
		if _, mounted, _ := r.entry.Mounted(); !mounted {
			r.startOver() // another caller has taken it
		}
		return nil
	case top != nil:
		r.setTop(top)
	}
	r.facts.MadeHere = map[int]bool{}
	for _, m := range point.Mounts {
		r.facts.MadeHere[m.ID] = r.eng.Mounts.MadeHere(m)
	}
	r.facts.Point = &point
	r.needsTable = len(point.Layers) > 1 || len(point.Layers) == 1 && len(table.Children(point.Top())) > 0
	return nil
}

func (r *removal) scanHolders(ctx context.Context, step decide.Step) {
	limited, cancel := r.eng.WithTimeout(ctx, step.For)
	defer cancel()
	extent := holders.AnyHolder
	if step.EveryHolder {
		extent = holders.EveryHolder
	}
	began := r.eng.Now()
	var found holders.Result
	if r.facts.Recalled {
		found = r.recent.holdersOn(limited, r.facts.Point, r.volume)
	} else {
		found = r.eng.Holders.On(limited, map[mounttable.Place]bool{r.facts.Point.Place: true}, extent)
	}
	if r.facts.Waited > 0 {
		r.facts.Waited += r.eng.Since(began) // or a large node would be scanned again after each pause
	}
	found.Holds = append(found.Holds, loopHolds(limited, r.eng, r.facts.Point)...)
	r.facts.Holders = &found
	for content, result := range r.facts.Health {
		// During a long scan a silent server may have answered, or been silent for long enough.
		if result.Health == report.Hung && r.eng.Since(began) > deadline.Probe {
			r.facts.Health[content] = r.askByAnyPath(ctx, result.Mount, min(result.Silent, deadline.Probe))
		}
	}
}

func (r *removal) probe(ctx context.Context, m *mounttable.Mount, limit time.Duration) {
	if r.facts.Health == nil {
		r.facts.Health = map[mounttable.Place]health.Result{}
	}
	r.askServer(func() { r.facts.Health[m.Content()] = r.askByAnyPath(ctx, m, limit) })
}

// askServer starts over after a question that was not answered at once. Mounts and holders come and go meanwhile,
// and the question itself may be what kept the mount busy.
func (r *removal) askServer(ask func()) {
	const atOnce = 10 * time.Millisecond
	began := r.eng.Now()
	ask()
	if r.eng.Since(began) > atOnce {
		r.startOver()
	}
}

// askBacklog puts a question only to the layer on top, which is the one that umount(8) would ask.
func (r *removal) askBacklog(ctx context.Context, m *mounttable.Mount, limit time.Duration) {
	if r.facts.Backlogs == nil {
		r.facts.Backlogs = map[mounttable.Device]health.Backlog{}
	}
	if m.ID != r.top {
		r.facts.Backlogs[m.Device] = r.eng.Health.KnownBacklog(m)
		return
	}
	r.askServer(func() { r.facts.Backlogs[m.Device] = r.eng.Health.AskBacklog(ctx, r.entry, m, limit) })
}
