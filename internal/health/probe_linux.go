package health

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/kernel"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// Probe probes m, which is on top at the entry. It is hung once a question has been open for limit,
// which may be at once if an earlier call asked it.
func Probe(ctx context.Context, e at.Entry, m *mounttable.Mount, limit time.Duration) Result {
	return probe(ctx, m, limit, func(q question) func() error {
		// The question can outlive the caller, and so the caller's descriptor.
		dir, err := at.Dup(e.Dir)
		return func() error {
			if err != nil {
				return err
			}
			return ask(q, at.ProcPath(dir)+"/"+e.Name, m, func() { at.Close(dir) })
		}
	})
}

var routes = deadline.Group[bool]{ReadOnly: true}

// ProbePath is Probe for any path that leads into the mount, such as a holder's link under /proc.
func ProbePath(ctx context.Context, path string, m *mounttable.Mount, limit time.Duration) Result {
	// A hung mount on the way must not count against this one's server.
	limited, cancel := context.WithTimeout(ctx, max(limit, deadline.Probe))
	defer cancel()
	switch leads, err := routes.Do(limited, path, func() (bool, error) { return leadsTo(path, m), nil }); {
	case err != nil:
		return Result{Health: report.Unknown, Cause: fmt.Errorf("the way to it gave no answer: %w", err), Mount: m}
	case !leads:
		return Result{Health: report.Unknown, Cause: errElsewhere, Mount: m}
	}
	return probePath(ctx, path, m, limit)
}

func probePath(ctx context.Context, path string, m *mounttable.Mount, limit time.Duration) Result {
	return probe(ctx, m, limit, func(q question) func() error {
		return func() error { return ask(q, path, m, func() {}) }
	})
}

// A server that takes longer than this is not asked a second question, which would still be open when the probe ends.
const slow = deadline.Probe / 4

var errElsewhere = errors.New("the path no longer leads to the mount")

func probe(ctx context.Context, m *mounttable.Mount, limit time.Duration, prepare func(question) func() error) (result Result) {
	defer func() { result.Mount = m }()
	var took time.Duration
	put := func(t topic, q question) Result {
		for {
			ours := false
			answered, waited := await(ctx, m.Device, t, limit, func() func() error { ours = true; return prepare(q) })
			switch {
			case answered == nil && errors.Is(ctx.Err(), context.Canceled):
				return Result{Health: report.Unknown, Cause: ctx.Err()}
			case answered == nil:
				cause := errors.New("no answer within " + min(limit, waited.unanswered).Round(time.Millisecond).String())
				return Result{Health: report.Hung, Cause: cause, Unanswered: waited.unanswered, Silent: waited.silent}
			case ours || !errors.Is(answered.answer, errElsewhere):
				took = time.Since(answered.began)
				return judge(answered.answer)
			}
			// The mount through which another caller asked has gone, and ours has not been asked.
		}
	}
	first, second := questionsFor(m)
	began := time.Now()
	if result = put(topic{root: m.Root}, first); result.Health != report.Healthy || took > slow {
		return result
	}
	ctx, cancel := context.WithDeadline(ctx, began.Add(limit))
	defer cancel()
	if result = put(topic{root: m.Root, second: true}, second); result.Health == report.Hung && result.Unanswered < 2*took {
		return Result{Health: report.Healthy} // it answers, and is only too slow for two questions
	}
	return result
}

// ask puts a question to m, and calls done once it no longer needs the path.
//
// A call that is blocked in a mount keeps it busy, so a server is asked through a detached bind of its mount.
// A disk is not: its unmount would then succeed with the device still in use.
func ask(q question, path string, m *mounttable.Mount, done func()) error {
	if m.HasServer() && kernel.Try(kernel.OpenTree) && leadsTo(path, m) {
		// It fails without CAP_SYS_ADMIN, and for another namespace's mount.
		if bind, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_NO_AUTOMOUNT); err == nil {
			defer at.Close(bind)
			right := leadsTo(path, m)
			if done(); !right {
				return errElsewhere
			}
			return q(at.ProcPath(bind))
		}
	}
	defer done()
	// If the mount has gone, the answer is the bare directory's, or ENOENT, and must not pass for the server's.
	if answer := q(path); leadsTo(path, m) {
		return answer
	}
	return errElsewhere
}

func leadsTo(path string, m *mounttable.Mount) bool {
	id, err := at.TargetMountID(path)
	// The root of a stale NFS mount can fail even a lookup.
	return id == m.ID && err == nil || errors.Is(err, unix.ESTALE)
}
