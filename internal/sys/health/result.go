// Package health asks a mounted file system whether it answers, and gives the one verdict on it: dead, failing or silent.
//
// Health belongs to a file system and not to a path, so all its mounts share the questions that are under way.
// A question stays open after its caller has stopped waiting. That is how silence is counted across calls,
// and how a server that is slow differs from one that hangs.
package health

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Result is the outcome of a probe.
type Result struct {
	// Health is report.Dead for any error, and report.Hung only for a file system that is silent.
	Health report.Health
	// Cause says why the mount is dead, hung or unknown.
	Cause error
	// Permanent says that nothing can revive the mount after that error.
	Permanent bool
	// Unanswered is how long a question has been open. A healthy mount has one if its server answers only other kinds.
	Unanswered time.Duration
	// Silent is, for a hung mount, how long no question of any kind has been answered.
	Silent time.Duration
	// Mount is the mount that was asked, if there was one.
	Mount *mounttable.Mount
}

// IsDead reports whether nothing can revive the mount.
func (r Result) IsDead() bool { return r.Health == report.Dead && r.Permanent }

// IsFailing reports whether the file system gave an error that may pass. Its server is alive, and may hold unwritten data.
func (r Result) IsFailing() bool { return r.Health == report.Dead && !r.Permanent }

// Stalls reports whether a call into the mount may block.
func (r Result) Stalls() bool { return r.Health == report.Hung || r.Unanswered > 0 }

// errDirectoryDeleted is the answer of a bind whose source has been removed. Nothing can be made in it any more.
var errDirectoryDeleted = deletedError{}

type deletedError struct{}

func (deletedError) Error() string { return "the directory that it shows has been deleted" }
func (deletedError) Unwrap() error { return syscall.ENOENT }

// passingError is an errno that would be permanent, from a server that has shown itself alive.
type passingError struct{ error }

func (e passingError) Unwrap() error { return e.error }

// judge turns the answer of m's file system into a result.
func judge(m *mounttable.Mount, answer error) Result {
	if answer == nil {
		return Result{Health: report.Healthy}
	}
	var errno syscall.Errno
	switch {
	case !errors.As(answer, &errno):
	case errors.Is(answer, errDirectoryDeleted), isPermanent(m, errno):
		return Result{Health: report.Dead, Cause: answer, Permanent: !errors.As(answer, new(passingError))}
	case !inconclusive[errno]:
		return Result{Health: report.Dead, Cause: answer}
	}
	return Result{Health: report.Unknown, Cause: answer}
}

func isPermanent(m *mounttable.Mount, errno syscall.Errno) bool {
	switch {
	case errno == syscall.ENOENT:
		return strings.HasSuffix(m.Root, "//deleted")
	case m.IsFUSE(), m.Type == "fuseblk":
		return isDisconnection(errno)
	case m.Type == "ceph" && errno == syscall.EACCES:
		// The cluster has evicted this client, which only comes back if it was mounted with this option.
		return !slices.Contains(mounttable.SplitOptions(m.SuperOptions), "recover_session=clean")
	case m.IsNetwork():
		return errno == syscall.ESTALE
	}
	return errno == syscall.EIO // a disk that has shut down
}

func isDisconnection(err error) bool {
	return errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED)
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
