package unmount

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/ledger"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/decide"
	"github.com/unstick/unstick/internal/teardown/evict"
)

// removal is one call's work on one mount point. It takes the steps that decide.Next gives it, and notes what came of them.
type removal struct {
	Options
	eng   *engine.Engine
	entry dirfd.Entry
	// given is the caller's spelling of the path, which is what their mounter expects to see.
	given   string
	flushes *ledger.Flushes
	// listed stands for the removal in the engine's Removals.
	listed ledger.Removal

	policy decide.Policy
	facts  decide.Facts
	// top is the ID of the layer that the path shows, and delegate is who has to unmount it.
	top      int
	delegate Delegate
	// needsTable says that the mount point has turned out not to be the healthy case.
	needsTable bool
	// hasReadTable says that the removal has had a table. Only its first may be one that a walk shares.
	hasReadTable bool
	// lockedOut says that it has waited in vain for the directory's lock, and will not wait again.
	lockedOut bool
}

func newRemoval(eng *engine.Engine, e dirfd.Entry, given string, options Options) *removal {
	options.volume = cmp.Or(options.volume, e.Path)
	if options.progress == nil {
		options.progress = new(progress)
	}
	return &removal{
		Options: options, eng: eng, entry: e, given: given, flushes: &eng.Flushes, listed: ledger.Removal{Path: e.Path},
		policy: decide.Policy{
			Ephemeral: options.Ephemeral, SubPath: options.SubPath, Evict: eng.MayEvict(),
			Force: options.Force, ForceAfter: options.ForceAfter, Confirmed: options.Confirmed,
			Silence: eng.Silence, LastMountSilence: eng.LastMountSilence,
		},
		facts: decide.Facts{Path: e.Path, Volume: options.volume},
	}
}

// The kernel's default limit on the mounts of a namespace, and so on the layers of a stack.
const mostMounts = 100_000

func (r *removal) run(ctx context.Context) error {
	limit, limited := deadline.Left(ctx)
	if !limited {
		limit = deadline.Unmount
	}
	began, audit := r.eng.Now(), auditorOf(ctx)
	r.facts.Limit = limit
	defer func() {
		if r.hasReadTable {
			r.eng.Removals.Leave(&r.listed)
		}
	}()
	for r.facts.Removed <= mostMounts {
		r.facts.Left = limit - r.eng.Since(began)
		switch step := decide.Next(r.policy, r.facts); {
		case step.Op == decide.Done:
			return nil
		case step.Op == decide.Fail:
			return step.Err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		default:
			if step.WaitsForDaemon {
				r.progress.waitsForDaemon.Store(true)
			}
			audited := audit(step, r.facts)
			err := r.take(ctx, step)
			if audited(); err != nil {
				return err
			}
		}
	}
	return errors.New("a process keeps mounting there")
}

// take returns an error only where no other step could help.
func (r *removal) take(ctx context.Context, step decide.Step) error {
	switch step.Op {
	case decide.Look:
		return r.look()
	case decide.ReadTable:
		return r.readTable()
	case decide.ReadOtherTables:
		r.facts.Elsewhere = &mounttable.Namespaces{}
		r.facts.Elsewhere.Tables, r.facts.Elsewhere.Unseen = r.eng.Holders.Elsewhere(ctx)
	case decide.ScanHolders:
		r.scanHolders(ctx, step)
	case decide.Probe:
		r.probe(ctx, step.Targets[0].Mount, step.For)
	case decide.AskBacklog:
		r.askBacklog(ctx, step.Targets[0].Mount, step.For)
	case decide.LetCatchUp:
		r.eng.Sleep(ctx, step.For)
		r.facts.Backlogs[step.Targets[0].Device] = health.Backlog{}
		r.startOver()
	case decide.AskIfBusy:
		r.askIfBusy(ctx, step.Targets)
	case decide.Unmount:
		return r.unmount(ctx, step, 0)
	case decide.Detach:
		return r.unmount(ctx, step, unix.MNT_DETACH)
	case decide.Evict:
		return r.evict(ctx, step.Targets)
	case decide.Rmdir:
		return r.rmdir(ctx)
	case decide.ClearBeneath:
		if r.facts.Beneath = r.clearBeneath(ctx); r.facts.Beneath == nil {
			r.startOver()
		}
	case decide.Wait:
		r.eng.Sleep(ctx, step.For)
		r.facts.Waited += step.For
		r.startOver()
	}
	return nil
}

// startOver forgets what a wait or an unmount has made stale, so that the next step is to look again.
func (r *removal) startOver() { r.facts.Attempt = decide.Attempt{} }

func (r *removal) unmount(ctx context.Context, step decide.Step, flags int) error {
	if r.couldTakeTheWrongLayer(step) {
		// If the lock cannot be had, the risk is the one that stock takes with every unmount.
		unlock, _ := r.lockDirectory(ctx)
		defer unlock()
	}
	removedBefore := r.facts.Removed
	for i, t := range step.Targets {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if step.Stacked && i > 0 {
			if r.facts.Removed < removedBefore+i || !isOnTop(r.entry, t.Mount) {
				break
			}
			r.setTop(t.Mount)
		}
		switch outcome := r.unmountWithItsDevice(ctx, t, flags); {
		case outcome.fatal != nil:
			return outcome.fatal
		case outcome.By == 0:
			r.facts.Removed++
			r.noteGone(ctx, report.Unmounted, t.Mount)
		default:
			r.noteRefusal(t.Mount, outcome.Refusal)
		}
	}
	if r.facts.Removed > removedBefore {
		maps.DeleteFunc(r.facts.Health, func(_ mounttable.Place, result health.Result) bool { return result.Health != report.Healthy })
		r.facts.Waited = 0 // the daemon of a layer that has gone takes a moment to let go of the one beneath
		r.startOver()
	}
	return nil
}

// couldTakeTheWrongLayer reports whether another caller's unmount could put an unchecked layer in a target's place.
// Nothing lies beneath the lowest layer, and a OneLayer removal is meant to take whichever is on top.
func (r *removal) couldTakeTheWrongLayer(step decide.Step) bool {
	isLowest := step.Targets[0].ParentID == r.entry.DirMount
	return len(step.Targets) > 1 || !r.policy.OneLayer && !isLowest
}

// unmountWithItsDevice also sees to the disk or the loop device behind the mount. Each of the two deferred
// calls prepares now, and returns what to do after the unmount.
func (r *removal) unmountWithItsDevice(ctx context.Context, t decide.Target, flags int) result {
	defer r.detachOwnLoopsAfter(t.Mount)()
	defer r.releases.expect(t.Mount, false)()
	return r.unmountOne(ctx, t, flags)
}

func (r *removal) noteRefusal(m *mounttable.Mount, refusal decide.Refusal) {
	if r.facts.Refusals == nil {
		r.facts.Refusals = map[int]decide.Refusal{}
	}
	r.facts.Refusals[m.ID] = refusal
}

func (r *removal) evict(ctx context.Context, lastOfTheirDisks []decide.Target) error {
	mounts := r.facts.Point.Mounts
	defer r.detachOwnLoopsAfter(mounts...)()
	for _, m := range mounts {
		isLast := slices.ContainsFunc(lastOfTheirDisks, func(last decide.Target) bool { return last.Device == m.Device })
		defer r.releases.expect(m, isLast)()
	}
	end := r.eng.Flushes.Begin(r.entry.Path, r.given)
	err := evict.Remove(r.eng, r.entry)
	end()
	switch {
	case err == nil:
		for _, m := range mounts {
			r.noteGone(ctx, report.Evicted, m)
		}
	case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EEXIST):
		r.facts.Eviction = ErrFilesBeneath
		return nil
	case !errors.Is(err, unix.ENOENT):
		r.facts.Eviction = fmt.Errorf("eviction failed: %w", err)
		return nil
	}
	r.facts.Rmdir = decide.Gone
	return awaitFlushes(ctx, r.eng, r.entry.Path)
}

func (r *removal) rmdir(ctx context.Context) error {
	if r.FollowLink && r.facts.Removed == 0 {
		if err := unmountLinked(ctx, r.eng, r.entry, r.given, r.Options); err != nil {
			return err
		}
	}
	if err := cmp.Or(awaitFlushes(ctx, r.eng, r.entry.Path), r.releases.awaitOthersFlush(ctx)); err != nil {
		return err
	}
	switch err := r.entry.Remove(); {
	case err == nil, errors.Is(err, unix.ENOENT):
		r.facts.Rmdir = decide.Gone
	case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EEXIST):
		r.facts.Rmdir = decide.NotEmpty
	case errors.Is(err, unix.EBUSY):
		r.facts.Rmdir = decide.HasMounts
	default:
		// A read-only directory refuses before it says that the entry is gone.
		if _, _, lookErr := r.entry.Mounted(); !errors.Is(err, unix.EROFS) || !errors.Is(lookErr, unix.ENOENT) {
			return fmt.Errorf("remove the mount point: %w", err)
		}
		r.facts.Rmdir = decide.Gone
	}
	return nil
}

// noteGone is told of each mount that the removal has taken.
func (r *removal) noteGone(ctx context.Context, kind report.EventKind, m *mounttable.Mount) {
	r.eng.Mounts.Forget(m)
	r.progress.removed.Add(1)
	r.progress.waitsForDaemon.Store(false)
	verbosity := 2
	if kind == report.Unmounted {
		verbosity = 4
	}
	if logger := klog.FromContext(ctx).V(verbosity); logger.Enabled() {
		logger.Info("Took down a mount", "how", kind, "path", m.Point, "fsType", m.Type, "source", m.Source)
	}
	r.Observer.Tell(report.Event{Kind: kind, Path: m.Point, FSType: m.Type})
}
