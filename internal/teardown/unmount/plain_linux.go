package unmount

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/teardown/decide"
	"github.com/unstick/unstick/internal/teardown/evict"
)

// result is how one unmount ended. The zero value says that the mount has gone, whoever took it.
type result struct {
	decide.Refusal
	// fatal is an error that no other step can get around.
	fatal error
}

func refused(by decide.Refuser, err error) result {
	return result{Refusal: decide.Refusal{By: by, Err: err}}
}

var (
	errCovered     = errors.New("no path leads to the mount")
	errLockedMount = errors.New("the mount is locked: this user namespace has inherited it, and only the namespace that made it can unmount it")
)

// unmountOne gives a target one unmount with those flags.
func (r *removal) unmountOne(ctx context.Context, t decide.Target, flags int) result {
	if t.FromBeneath {
		return r.fromBeneath(t.Mount, flags)
	}
	e, closeEntry, err := r.entryOf(t.Mount)
	if err != nil {
		return refused(decide.Nobody, err)
	}
	defer closeEntry()
	switch {
	case !isOnTop(e, t.Mount):
		return result{} // the table, a probe and the lock have each taken time
	case t.ID == r.top && r.delegate != nil && !t.Direct:
		return r.delegated(ctx, t.Mount)
	}
	end := r.flushes.Begin(r.entry.Path, r.given)
	err = unix.Unmount(e.ProcPath(), unix.UMOUNT_NOFOLLOW|flags)
	end()
	switch {
	case err == nil:
		return result{}
	case errors.Is(err, unix.EBUSY):
		return refused(decide.Kernel, err)
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES), errors.Is(err, unix.ENOSYS):
		return result{fatal: features.ExplainPrivilege(err)}
	case !isOnTop(e, t.Mount):
		return result{}
	case errors.Is(err, unix.EINVAL) && features.InUserNamespace():
		return result{fatal: fmt.Errorf("%s: %w: %w", t.Mount, err, errLockedMount)}
	}
	return refused(decide.Nobody, err)
}

func isOnTop(e dirfd.Entry, m *mounttable.Mount) bool {
	id, err := dirfd.MountID(e.Dir, e.Name)
	return id == m.ID || err != nil && !errors.Is(err, unix.ENOENT)
}

func (r *removal) entryOf(m *mounttable.Mount) (e dirfd.Entry, closeEntry func(), err error) {
	if m.ID == r.top {
		return r.entry, func() {}, nil
	}
	e, err = r.descendTo(m)
	return e, e.Close, err
}

// descendTo opens the directory of a mount inside the top layer. The way leads through other people's
// file systems, so it follows no symlink.
func (r *removal) descendTo(m *mounttable.Mount) (dirfd.Entry, error) {
	inside, ok := strings.CutPrefix(m.Point, r.facts.Point.Top().Point+"/")
	if !ok {
		return dirfd.Entry{}, errCovered
	}
	dir, name := dirfd.Split("/" + r.entry.Name + "/" + inside)
	fd, err := dirfd.Descend(r.entry.Dir, dir[1:], dirfd.StepInto)
	if err != nil {
		return dirfd.Entry{}, errCovered
	}
	if id, err := dirfd.MountID(fd, name); err != nil || id != m.ID {
		dirfd.Close(fd)
		return dirfd.Entry{}, errCovered
	}
	return dirfd.Entry{Dir: fd, Name: name, Path: m.Point}, nil
}

func (r *removal) fromBeneath(lowest *mounttable.Mount, flags int) result {
	end := r.flushes.Begin(r.entry.Path, r.given)
	err := evict.UnmountLowest(r.entry, flags)
	end()
	if errors.Is(err, unix.EBUSY) {
		return refused(decide.Kernel, err)
	}
	if err != nil {
		return refused(decide.Nobody, err)
	}
	// It went by propagation, if at all.
	table, err := r.eng.Mounts.Read()
	if err != nil {
		return result{fatal: err}
	}
	if now := table.ByID(lowest.ID); now != nil && *now == *lowest {
		return refused(decide.Nobody, errCovered)
	}
	return result{}
}

// delegated judges the delegate by what the kernel shows afterwards, and not by what it returns.
func (r *removal) delegated(ctx context.Context, m *mounttable.Mount) result {
	end := r.flushes.Begin(r.entry.Path, r.given)
	started, delegate := false, r.delegate
	limited, cancel := r.eng.WithTimeout(ctx, deadline.Share(ctx, deadline.Unmount))
	defer cancel()
	op := deadline.Op("unmount.Remove's delegate")
	if r.policy.OneLayer {
		op = "unmount.Layer's delegate" // the other may be what has called Layer
	}
	err := r.eng.RunPrepared(limited, op, r.entry.Path, func() func() error {
		started = true
		return func() error {
			defer end()
			return delegate(r.given)
		}
	})
	stays := isOnTop(r.entry, m)
	if !started || stays {
		// A delegate that hangs with the mount in place is not flushing, and nobody must wait for it.
		end()
	}
	switch {
	case !stays:
		return result{}
	case err == nil:
		return result{fatal: fmt.Errorf("the mounter reported success, and %s is still mounted", m)}
	case limited.Err() != nil:
		return refused(decide.Mounter, fmt.Errorf("the mounter has not returned: %w", err))
	case !features.MayMount():
		return result{fatal: features.ExplainPrivilege(err)}
	}
	return refused(decide.Mounter, err)
}

const lockPatience = time.Second

// lockDirectory keeps two callers, in any processes, from both deciding on one layer: the second would take the layer
// beneath it, which nobody has checked. Any program can hold that lock, so a removal waits for it only once.
func (r *removal) lockDirectory(ctx context.Context) (unlock func(), locked bool) {
	fd, err := dirfd.OpenDir(r.entry.Dir, ".")
	if err != nil {
		return func() {}, false
	}
	backoff := r.eng.Backoff()
	for errors.Is(unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		if r.lockedOut = r.lockedOut || !backoff.Wait(ctx, lockPatience); r.lockedOut {
			dirfd.Close(fd)
			return func() {}, false
		}
	}
	// A file system without locks goes without. The unlock is explicit, since a fork may share the descriptor.
	return func() {
		_ = unix.Flock(fd, unix.LOCK_UN)
		dirfd.Close(fd)
	}, true
}
