// Package health asks a mounted file system whether it answers.
package health

import (
	"context"
	"errors"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/kernel"
	"github.com/unstick/unstick/internal/report"
)

// Result is the outcome of a probe.
type Result struct {
	Health report.Health
	// Cause says why the mount is dead, hung or unknown.
	Cause error
}

// Disconnected reports whether a FUSE mount has lost its server for good.
func (r Result) Disconnected() bool {
	return errors.Is(r.Cause, unix.ENOTCONN) || errors.Is(r.Cause, unix.ECONNABORTED)
}

// A blocked probe keeps its mount alive, so the ID that it is filed under is not reused meanwhile.
var probes = deadline.Group[Result]{ReadOnly: true}

// Probe probes the mount with that ID, which is on the entry. It is hung if it does not answer within limit.
// The probe holds no descriptor on the mount, and so is never taken for one of its holders.
func Probe(ctx context.Context, e at.Entry, mountID int, limit time.Duration) Result {
	return probe(ctx, mountID, limit, func(ctx context.Context, key string) (Result, error) {
		return at.Guard(ctx, &probes, key, e, func(e at.Entry) (Result, error) { return ask(e.ProcPath()), nil })
	})
}

// ProbePath is Probe for any path that leads into the mount, such as a holder's link under /proc.
func ProbePath(ctx context.Context, path string, mountID int, limit time.Duration) Result {
	return probe(ctx, mountID, limit, func(ctx context.Context, key string) (Result, error) {
		return probes.Do(ctx, key, func() (Result, error) { return ask(path), nil })
	})
}

func probe(ctx context.Context, mountID int, limit time.Duration, run func(context.Context, string) (Result, error)) Result {
	hung := Result{Health: report.Hung, Cause: errors.New("no answer within " + limit.Round(time.Millisecond).String())}
	key := strconv.Itoa(mountID)
	if probes.BlockedFor(key) > max(limit, 0) {
		return hung
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	result, err := run(limited, key)
	switch {
	case err == nil:
		return result
	case deadline.Passed(err) && probes.BlockedFor(key) > 0:
		return hung
	}
	return Result{Health: report.Unknown, Cause: err}
}

// ask needs both calls. stat can be answered from a cache, and statfs succeeds
// without asking the server on another user's FUSE mount.
func ask(path string) Result {
	err := uninterrupted(func() error { return unix.Statfs(path, new(unix.Statfs_t)) })
	// A FUSE server need not implement statfs.
	if err == nil || errors.Is(err, unix.ENOSYS) {
		err = uninterrupted(func() error {
			err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_FORCE_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_MODE, new(unix.Statx_t))
			if kernel.Unavailable(err) {
				return unix.Stat(path, new(unix.Stat_t))
			}
			return err
		})
	}
	switch {
	case err == nil:
		return Result{Health: report.Healthy}
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
		return Result{Health: report.Unknown, Cause: err}
	}
	return Result{Health: report.Dead, Cause: err}
}

// uninterrupted repeats a call only a few times, because a broken server can answer EINTR to everything.
func uninterrupted(call func() error) (err error) {
	for range 10 {
		if err = call(); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	return err
}
