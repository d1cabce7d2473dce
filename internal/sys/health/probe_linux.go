package health

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/sys/mountns"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Wait says how long a probe waits, and for what.
type Wait struct {
	// Limit is the silence after which the mount is hung. That may be at once, if an earlier call has asked already.
	Limit time.Duration
	// EveryQuestion asks each kind even of a server that has answered, for a caller who must know whether any would block.
	EveryQuestion bool
}

// route prepares a question on the caller's goroutine. What it returns asks it, and can outlive the caller.
type route func(question) func() error

// Probe probes m, which is on top at the entry.
func (p *Prober) Probe(ctx context.Context, e dirfd.Entry, m *mounttable.Mount, wait Wait) Result {
	return p.probe(ctx, m, wait, byEntry(e, m))
}

func byEntry(e dirfd.Entry, m *mounttable.Mount) route {
	return func(q question) func() error {
		dir, err := dirfd.Dup(e.Dir)
		return func() error {
			if err != nil {
				return err
			}
			return ask(q, dirfd.ProcPath(dir)+"/"+e.Name, m, func() { dirfd.Close(dir) })
		}
	}
}

// ProbeOpened is Probe for a mount that no path leads to. open returns a descriptor of a copy of it.
func (p *Prober) ProbeOpened(ctx context.Context, open func() (int, error), m *mounttable.Mount, limit time.Duration) Result {
	return p.probe(ctx, m, Wait{Limit: limit}, func(q question) func() error {
		return func() error {
			fd, err := open()
			if err != nil {
				return fmt.Errorf("%w: %s", errElsewhere, err.Error()) // without its errno, which is not the server's
			}
			defer dirfd.Close(fd)
			return q(dirfd.ProcPath(fd))
		}
	})
}

// ProbePath is Probe for any path that leads into the mount.
func (p *Prober) ProbePath(ctx context.Context, path string, m *mounttable.Mount, limit time.Duration) Result {
	// A hung mount on the way must not count against this one's server.
	limited, cancel := p.guard.WithTimeout(ctx, max(limit, deadline.Probe))
	defer cancel()
	switch leads, err := deadline.Ask(limited, p.guard, "health.ProbePath", path, func() (bool, error) { return leadsTo(path, m), nil }); {
	case err != nil:
		return Result{Health: report.Unknown, Cause: fmt.Errorf("the way to it gave no answer: %w", err), Mount: m}
	case !leads:
		return Result{Health: report.Unknown, Cause: errElsewhere, Mount: m}
	}
	return p.probe(ctx, m, Wait{Limit: limit}, byPath(path, m))
}

func byPath(path string, m *mounttable.Mount) route {
	return func(q question) func() error {
		return func() error { return ask(q, path, m, func() {}) }
	}
}

var errElsewhere = errors.New("the path no longer leads to the mount")

func (p *Prober) probe(ctx context.Context, m *mounttable.Mount, wait Wait, by route) (result Result) {
	defer func() { result.Mount = m }()
	if IsStandIn(m) {
		return Result{Health: report.Dead, Cause: errStandIn, Permanent: true}
	}
	all, began := questionsFor(m), p.guard.Now()
	first := inquiry{device: m.Device, topic: topic{root: m.Root}, ask: all.first, by: by}
	if all.secondReachesServer {
		first.alternative = all.second
	}
	waited := p.await(ctx, first, wait.Limit)
	result = waited.judge(ctx, m, wait.Limit)
	// A slow server is spared the second question, which would still be open when the probe ends.
	if result.Health != report.Healthy || waited.took > slowAnswer || !all.secondFindsMore && !wait.EveryQuestion {
		return result
	}
	ctx, cancel := p.guard.WithTimeout(ctx, wait.Limit-p.guard.Since(began))
	defer cancel()
	second := p.await(ctx, inquiry{device: m.Device, topic: topic{root: m.Root, second: true}, ask: all.second, by: by}, wait.Limit)
	switch {
	case !second.answered && (m.HasServer() || second.took < 2*waited.took):
		return Result{Health: report.Healthy, Unanswered: second.took} // it has just answered the first
	case all.secondFindsMore:
		return second.judge(ctx, m, wait.Limit)
	}
	return result
}

func (h waitResult) judge(ctx context.Context, m *mounttable.Mount, limit time.Duration) Result {
	switch {
	case h.answered:
		return judge(m, h.answer)
	case h.answersOtherwise:
		return Result{Health: report.Healthy, Unanswered: h.took}
	case errors.Is(ctx.Err(), context.Canceled):
		return Result{Health: report.Unknown, Cause: ctx.Err()}
	}
	cause := errors.New("no answer within " + min(limit, h.took).Round(time.Millisecond).String())
	return Result{Health: report.Hung, Cause: cause, Unanswered: h.took, Silent: h.silent}
}

// Statfs measures m, which path leads to. It blocks for as long as the file system does, and keeps no server's mount busy.
func Statfs(path string, m *mounttable.Mount, figures *unix.Statfs_t) error {
	return ask(func(path string) error { return unix.Statfs(path, figures) }, path, m, func() {})
}

// ask puts a question to m, and calls done once it no longer needs the path.
//
// A call that is blocked in a mount keeps it busy, so a server is asked through a detached bind of its mount.
// A disk is not: its unmount would then succeed with the device still in use.
func ask(q question, path string, m *mounttable.Mount, done func()) error {
	if m.HasServer() && leadsTo(path, m) {
		// It fails without CAP_SYS_ADMIN.
		if bind, err := detachedBind(path); err == nil {
			defer dirfd.Close(bind)
			right := leadsTo(path, m)
			if done(); !right {
				return errElsewhere
			}
			return q(dirfd.ProcPath(bind))
		}
	}
	defer done()
	// If the mount has gone, the answer is the bare directory's, or ENOENT, and must not pass for the server's.
	if answer := q(path); leadsTo(path, m) {
		return answer
	}
	return errElsewhere
}

func detachedBind(path string) (int, error) {
	if features.Try(features.OpenTree) {
		bind, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_NO_AUTOMOUNT)
		if !features.Unavailable(err) {
			return bind, err
		}
	}
	return mountns.OpenCopy(path)
}

func leadsTo(path string, m *mounttable.Mount) bool {
	id, err := dirfd.TargetMountID(path)
	// The root of a stale NFS mount can fail even a lookup.
	return id == m.ID && err == nil || errors.Is(err, unix.ESTALE)
}
