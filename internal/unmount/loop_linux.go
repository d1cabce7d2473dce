package unmount

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

const (
	// A mount is busy for a moment after a close, if its holder forked, and for longer while a container ends.
	busyPatience = time.Second
	// A single unmount waits only for that moment.
	forkPatience = 100 * time.Millisecond
	// The wait is shorter for a mount that may be evicted anyway.
	briefPatience = 20 * time.Millisecond
	// The kernel's default limit on the mounts of a namespace, and so on the layers of a stack.
	maxRounds = 100_000
)

// removal is one call's work on one mount point.
type removal struct {
	Options
	entry at.Entry
	// given is the caller's spelling of the path, which is what their mounter expects to see.
	given    string
	flushes  *flushes
	began    time.Time
	backoff  deadline.Backoff
	sawMount bool
	aborted  bool
	// lastBusy is the previous verdict's reason, if it had one.
	lastBusy error
}

func newRemoval(e at.Entry, given string, options Options) *removal {
	return &removal{Options: options, entry: e, given: given, flushes: &flushing, began: time.Now()}
}

// errAgain ends a round that has changed something, or has waited, and asks for another.
var errAgain = errors.New("a process keeps mounting there")

// run repeats rounds until the mount point is removed. That is the proof:
// the kernel removes no entry on which this namespace has a mount, hidden or not.
func (r *removal) run(ctx context.Context) error {
	err := errAgain
	for round := 0; errors.Is(err, errAgain) && round < maxRounds; round++ {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		err = r.round(ctx)
	}
	return err
}

func (r *removal) round(ctx context.Context) error {
	top, mounted, lookErr := r.entry.Mounted()
	if errors.Is(lookErr, unix.ENOENT) {
		// The errno may be a mounted file system's, so ask the directory.
		if err := r.entry.Remove(); errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EROFS) {
			return awaitFlushes(ctx, r.entry.Path)
		}
	}
	if !mounted {
		if err := awaitFlushes(ctx, r.entry.Path); err != nil {
			return err
		}
		switch err := r.entry.Remove(); {
		case err == nil, errors.Is(err, unix.ENOENT):
			return nil
		case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EEXIST):
			return r.notEmpty(ctx)
		case !errors.Is(err, unix.EBUSY):
			return fmt.Errorf("remove the mount point: %w", err)
		}
		if lookErr != nil {
			return r.roundByTable(ctx, unaskable)
		}
		return r.roundByTable(ctx, unmounted)
	}
	if !r.sawMount {
		r.sawMount = true
		if m, delegate, ok := r.soleLayer(); ok {
			return r.afterPlain(ctx, r.plain(ctx, layer{entry: r.entry, mount: m, delegate: delegate, unlocked: true}), nil)
		}
	}
	return r.roundByTable(ctx, top)
}

// soleLayer recognises the healthy case without the table. The bottom layer sits on our own directory entry,
// so its unmount propagates only to other views of that entry. umount2 itself refuses a mount with children.
func (r *removal) soleLayer() (*mounttable.Mount, Delegate, bool) {
	m, err := mounttable.Of(r.entry.Dir, r.entry.Name)
	if err != nil || m.ParentID != r.entry.DirMount {
		return nil, nil, false
	}
	delegate := r.delegateFor(m)
	return m, delegate, delegate == nil || mounttable.SurelyChildless(r.entry.Dir, r.entry.Name)
}

func (r *removal) delegateFor(m *mounttable.Mount) Delegate {
	if r.DelegateFor == nil {
		return nil
	}
	return r.DelegateFor(m)
}

// roundByTable deals with whatever is not the healthy case. top is as for survey.
func (r *removal) roundByTable(ctx context.Context, top int) error {
	s, err := survey(r.entry, top)
	if err != nil {
		if errors.Is(err, errUnlisted) && r.backoff.Wait(ctx, busyPatience) {
			return errAgain
		}
		return err
	}
	r.sawMount = true
	if m := s.plainLayer(); m != nil {
		return r.afterPlain(ctx, r.plain(ctx, r.layerOn(m)), s)
	}
	return r.withoutPlain(ctx, s, nil)
}

func (r *removal) layerOn(m *mounttable.Mount) layer {
	return layer{entry: r.entry, mount: m, delegate: r.delegateFor(m), unlocked: m.ParentID == r.entry.DirMount}
}

// afterPlain decides what follows a plain unmount. s is nil if the table has not been read.
func (r *removal) afterPlain(ctx context.Context, err error, s *site) error {
	var refused *refusal
	switch {
	case err == nil:
		return errAgain
	case !errors.As(err, &refused):
		return err
	case s == nil:
		return errAgain
	}
	patience := busyPatience
	if refused.hung || refused.busy() && r.mayAbandon(s, s.mounts) {
		patience = briefPatience
	}
	if r.backoff.Wait(ctx, patience) {
		return errAgain
	}
	return r.withoutPlain(ctx, s, refused)
}

// withoutPlain evicts what a plain unmount must not take, or refused to; failing that, it unmounts what it safely can.
func (r *removal) withoutPlain(ctx context.Context, s *site, refused *refusal) error {
	verdict := r.judge(ctx, s, refused)
	if r.lastBusy = verdict.busy; verdict.busy != nil {
		if r.backoff.Wait(ctx, busyPatience) {
			return errAgain
		}
		return r.lastResort(ctx, s.top(), verdict.busy)
	}
	obstacle := verdict.doubt
	if obstacle == nil {
		if obstacle = r.evict(ctx, s); obstacle == nil || ctx.Err() != nil {
			return obstacle
		}
	}
	if errors.Is(obstacle, ErrFilesBeneath) {
		if r.Ephemeral {
			return obstacle
		}
		if err := r.removeMountsBeneath(ctx, s.table, s.place); errors.Is(err, errAgain) {
			return err
		}
	}
	err := r.topDown(ctx, s, verdict)
	if errors.Is(err, errAgain) {
		return err
	}
	return r.lastResort(ctx, s.top(), fmt.Errorf("%w; it cannot be evicted: %s", err, obstacle.Error()))
}

func (r *removal) tell(ctx context.Context, kind report.EventKind, m *mounttable.Mount) {
	verbosity := 2
	if kind == report.Unmounted {
		verbosity = 4
	}
	if logger := klog.FromContext(ctx).V(verbosity); logger.Enabled() {
		logger.Info("Took down a mount", "how", kind, "path", m.Point, "fsType", m.Type, "source", m.Source)
	}
	r.Observer.Tell(report.Event{Kind: kind, Path: m.Point, FSType: m.Type})
}
