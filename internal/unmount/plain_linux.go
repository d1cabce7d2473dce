package unmount

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/health"
	"github.com/unstick/unstick/internal/kernel"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// layer is a mount that is on top at an entry, and is to get a plain unmount.
type layer struct {
	entry    at.Entry
	mount    *mounttable.Mount
	delegate Delegate
	// unlocked is for an unmount that cannot take the wrong layer: it is the bottom one, or any will do.
	unlocked bool
	flags    int
}

// refusal is a plain unmount that left the mount in place, and may be worth another try.
type refusal struct {
	mount *mounttable.Mount
	cause error
	hung  bool
}

func (r *refusal) Error() string { return r.cause.Error() }

// busy is false for a delegate's error, whose text is no evidence of anything.
func (r *refusal) busy() bool { return errors.Is(r.cause, unix.EBUSY) }

func (r *refusal) explain(path string) error {
	if r.busy() {
		return &report.BusyError{Path: path, What: r.mount.String()}
	}
	return r.cause
}

// plain unmounts one layer. It returns nil if the layer has gone, whoever took it.
func (r *removal) plain(ctx context.Context, l layer) error {
	// umount(8) hangs on a hung mount, and the last unmount of a network file system waits for its server.
	// A probe that is still blocked keeps the mount busy, so umount2 then returns at once.
	hung := false
	if l.mount.IsNetwork() || l.mount.IsFUSE() && l.delegate != nil {
		if hung = r.probe(ctx, l.entry, l.mount).Health == report.Hung; hung {
			l.delegate = nil
		}
	}
	if !l.unlocked {
		unlock, err := r.lockDirectory(ctx)
		if err != nil {
			return &refusal{mount: l.mount, cause: err}
		}
		defer unlock()
	}
	// The look at the table, the probe and the lock have each taken time.
	if !l.onTop() {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var err error
	if l.delegate != nil {
		err = r.delegated(ctx, l)
	} else {
		err = r.direct(ctx, l)
	}
	var refused *refusal
	if errors.As(err, &refused) {
		refused.hung = hung
	}
	return err
}

func (l layer) onTop() bool {
	id, err := at.MountID(l.entry.Dir, l.entry.Name)
	return id == l.mount.ID || err != nil && !errors.Is(err, unix.ENOENT)
}

func (r *removal) direct(ctx context.Context, l layer) error {
	end := r.flushes.begin(r.entry.Path, r.given)
	err := unix.Unmount(l.entry.ProcPath(), unix.UMOUNT_NOFOLLOW|l.flags)
	end()
	switch {
	case err == nil:
		r.tell(ctx, report.Unmounted, l.mount)
		return nil
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES), errors.Is(err, unix.ENOSYS):
		return kernel.ExplainPrivilege(err)
	case !errors.Is(err, unix.EBUSY) && !l.onTop():
		return nil
	}
	return &refusal{mount: l.mount, cause: err}
}

// delegated judges the delegate by what the kernel shows afterwards, and not by what it returns.
func (r *removal) delegated(ctx context.Context, l layer) error {
	end := r.flushes.begin(r.entry.Path, r.given)
	started := false
	limited, cancel := context.WithTimeout(ctx, deadline.Share(ctx, deadline.Unmount))
	defer cancel()
	_, err := r.flushes.delegations.DoPrepared(limited, r.entry.Path, func() func() (struct{}, error) {
		started = true
		return func() (struct{}, error) {
			defer end()
			return struct{}{}, l.delegate(r.given)
		}
	})
	if !started || l.onTop() {
		// A delegate that hangs with the mount in place is not flushing, and nobody must wait for it.
		end()
	}
	switch {
	case !l.onTop():
		r.tell(ctx, report.Unmounted, l.mount)
		return nil
	case err == nil:
		return fmt.Errorf("the mounter reported success, and %s is still mounted", l.mount)
	case limited.Err() != nil:
		return &refusal{mount: l.mount, cause: fmt.Errorf("the mounter has not returned: %w", err)}
	case !kernel.MayMount():
		return kernel.ExplainPrivilege(err)
	}
	return &refusal{mount: l.mount, cause: err}
}

const lockPatience = time.Second

// lockDirectory keeps two callers, in any processes, from both deciding on one layer:
// the second would take the layer beneath it, which nobody has checked.
func (r *removal) lockDirectory(ctx context.Context) (unlock func(), err error) {
	fd, err := at.OpenDir(r.entry.Dir, ".")
	if err != nil {
		return nil, err
	}
	var backoff deadline.Backoff
	for errors.Is(unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		if !backoff.Wait(ctx, lockPatience) {
			at.Close(fd)
			return nil, errLocked
		}
	}
	// A file system without locks goes without. The unlock is explicit, since a fork may share the descriptor.
	return func() {
		_ = unix.Flock(fd, unix.LOCK_UN)
		at.Close(fd)
	}, nil
}

var errLocked = errors.New("another process holds a lock on the mount point's directory")

func (r *removal) probe(ctx context.Context, e at.Entry, m *mounttable.Mount) health.Result {
	return health.Probe(ctx, e, m, deadline.Share(ctx, deadline.Probe))
}
