// Package health asks a mounted file system whether it answers.
//
// Health belongs to a file system and not to a path, so all its mounts share the questions that are under way.
// A question stays open after its caller has stopped waiting. That is how silence is counted across calls,
// and how a server that is slow differs from one that hangs.
package health

import (
	"errors"
	"syscall"
	"time"

	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// Result is the outcome of a probe.
type Result struct {
	Health report.Health
	// Cause says why the mount is dead, hung or unknown.
	Cause error
	// Unanswered is, for a hung mount, how long a question has been open.
	Unanswered time.Duration
	// Silent is how long the server has answered nothing at all. It is 0 for one that only fails to answer some things.
	Silent time.Duration
	// Mount is the mount that was asked, if there was one.
	Mount *mounttable.Mount
}

// Disconnected reports whether a FUSE mount has lost its server for good.
func (r Result) Disconnected() bool {
	return errors.Is(r.Cause, syscall.ENOTCONN) || errors.Is(r.Cause, syscall.ECONNABORTED)
}

// judge turns a file system's answer into a result.
func judge(answer error) Result {
	if answer == nil {
		return Result{Health: report.Healthy}
	}
	var errno syscall.Errno
	if !errors.As(answer, &errno) || inconclusive[errno] {
		return Result{Health: report.Unknown, Cause: answer}
	}
	return Result{Health: report.Dead, Cause: answer}
}

// inconclusive holds the answers that a file system in good order can give.
var inconclusive = map[syscall.Errno]bool{
	// We may not ask, as on another user's FUSE mount.
	syscall.EACCES: true, syscall.EPERM: true,
	// It does not implement the question.
	syscall.ENOSYS: true, syscall.EOPNOTSUPP: true,
	// It cannot answer at this moment.
	syscall.EINTR: true, syscall.EAGAIN: true, syscall.EBUSY: true, syscall.ENOMEM: true, syscall.EMFILE: true, syscall.ENFILE: true,
}
