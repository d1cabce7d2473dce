package unmount

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/evict"
	"github.com/unstick/unstick/internal/health"
	"github.com/unstick/unstick/internal/holders"
	"github.com/unstick/unstick/internal/loop"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// verdict says whether a site may be evicted. It may if busy and doubt are both nil.
type verdict struct {
	// busy is the reason why the mounts have to stay.
	busy error
	// doubt says why a holder could have been missed. Plain unmounts, which the kernel checks, may go on.
	doubt     error
	elsewhere []*mounttable.Table
}

// judge stands in for the busy check that an eviction lacks. refused is nil if no plain unmount was tried.
func (r *removal) judge(ctx context.Context, s *site, refused *refusal) verdict {
	if r.mayAbandon(s, s.mounts) && (refused == nil || refused.busy()) && evict.Enabled() {
		return verdict{}
	}
	found := holders.On(ctx, s.table, s.place)
	holds := slices.Concat(found.Holds, loopHolds(s))
	v := verdict{elsewhere: found.Elsewhere}
	blocking := holds
	if evict.Enabled() {
		blocking = slices.DeleteFunc(slices.Clone(holds), func(hold holders.Hold) bool { return r.harmless(ctx, s, hold) })
	}
	switch {
	case len(blocking) > 0:
		v.busy = &report.BusyError{Path: r.entry.Path, What: blocking[0].Mount.String(), Holders: holders.Holders(blocking)}
	case found.CutShort:
		// Time runs out towards the deadline, and what an earlier scan found then stands.
		v.busy, v.doubt = r.lastBusy, found.Incomplete
	case refused != nil && len(holds) == 0 && !r.excused(ctx, s, refused):
		v.busy = refused.explain(r.entry.Path)
	case found.Incomplete != nil && slices.ContainsFunc(s.mounts, s.mayHoldOtherDisk):
		v.doubt = found.Incomplete
	}
	return v
}

// mayHoldOtherDisk is false for a bind of the file system that holds the mount point: that disk stays in any case.
func (s *site) mayHoldOtherDisk(m *mounttable.Mount) bool {
	return m.MayHoldDisk() && m.Device != s.place.Device
}

// mayAbandon reports whether the mounts may be evicted from under any holder.
func (r *removal) mayAbandon(s *site, mounts []*mounttable.Mount) bool {
	return r.Ephemeral && !slices.ContainsFunc(mounts, s.mayHoldOtherDisk)
}

// harmless reports whether a mount may be evicted from under this holder.
// An evicted mount keeps its children, so whoever holds it holds them too.
func (r *removal) harmless(ctx context.Context, s *site, hold holders.Hold) bool {
	held := hold.Mount.Table.Subtrees(hold.Mount.Mount)
	if r.mayAbandon(s, held) {
		return true
	}
	if !hold.Mount.IsFUSE() || hold.Link == "" || slices.ContainsFunc(held, s.mayHoldOtherDisk) {
		return false
	}
	// Through the holder's link, because the mount may be covered or in another namespace.
	return health.ProbePath(ctx, hold.Link, hold.Mount.Mount, deadline.Share(ctx, deadline.Probe)).Health == report.Dead
}

// excused reports whether a refusal that no holder explains still allows an eviction.
func (r *removal) excused(ctx context.Context, s *site, refused *refusal) bool {
	m := refused.mount
	switch {
	case errors.Is(refused.cause, errLocked):
		return true
	case refused.busy() && len(s.layers) > 1 && s.foreignEchoOf(m, nil) != nil:
		// The busy one may be a duplicate's copy on its source, which an eviction leaves alone.
		return true
	}
	return r.isBroken(ctx, r.entry, m)
}

// isBroken reports whether a mount's server fails to answer properly. Such a mount can be busy without a holder:
// a blocked statfs, the kubelet's or our own, keeps it so and shows in no scan.
func (r *removal) isBroken(ctx context.Context, e at.Entry, m *mounttable.Mount) bool {
	return m.HasServer() && r.probe(ctx, e, m).Health != report.Healthy
}

// loopHolds finds the loop devices whose files are on the site's mounts. They are holders that are no process.
func loopHolds(s *site) []holders.Hold {
	devices, _ := loop.List() // without /sys, the kernel's own refusal still stands
	var holds []holders.Hold
	for _, device := range devices {
		var deepest *mounttable.Mount
		for _, m := range s.mounts {
			if at.Within(device.Backing, m.Point) && (deepest == nil || len(m.Point) >= len(deepest.Point)) {
				deepest = m
			}
		}
		if deepest != nil {
			holds = append(holds, holders.Hold{
				Holder: report.Holder{Name: device.Path(), Use: "loop device"},
				Mount:  mounttable.Located{Mount: deepest, Table: s.table},
			})
		}
	}
	return holds
}

// ErrFilesBeneath ends an Ephemeral removal whose mounts can only go after the files beneath them.
var ErrFilesBeneath = errors.New("files lie beneath the mount point, and only an empty one can be evicted")

func (r *removal) evict(ctx context.Context, s *site) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	end := flushing.begin(r.entry.Path, r.given)
	err := evict.Remove(r.entry)
	end()
	switch {
	case err == nil:
		for _, m := range s.mounts {
			r.tell(ctx, report.Evicted, m)
		}
	case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EEXIST):
		return ErrFilesBeneath
	case !errors.Is(err, unix.ENOENT):
		return fmt.Errorf("eviction failed: %w", err)
	}
	return awaitFlushes(ctx, r.entry.Path)
}
