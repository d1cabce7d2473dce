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

// lastResort aborts a hung mount if the caller asked for that, and otherwise returns the failure.
func (r *removal) lastResort(ctx context.Context, top *mounttable.Mount, failure error) error {
	if !r.Force || r.aborted || top == nil || !top.HasServer() {
		return failure
	}
	// The whole probe, however little time is left: an abort is too grave for a guess.
	if health.Probe(ctx, r.entry, top, deadline.Probe).Health != report.Hung || ctx.Err() != nil {
		return failure
	}
	if left := r.ForceAfter - time.Since(r.began); left > 0 {
		if !deadline.Sleep(ctx, min(left, busyPatience)) {
			return failure
		}
		return errAgain
	}
	if err := Abort(r.entry, top.ID); err != nil {
		return fmt.Errorf("%w; %w", failure, err)
	}
	r.tell(ctx, report.Aborted, top)
	r.aborted, r.backoff = true, deadline.Backoff{}
	return errAgain
}

// Abort fails all requests to the server of the mount with that ID, which is on top at the entry.
// It hits every bind of the same connection, in other pods too. It unmounts nothing.
func Abort(e at.Entry, mountID int) error {
	// MNT_FORCE aborts first and checks for holders second, so with this descriptor it stops after the abort.
	fd, err := unix.Openat(e.Dir, e.Name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("abort: %w", err)
	}
	defer at.Close(fd)
	if id, err := at.MountID(fd, ""); err != nil || id != mountID {
		return errors.New("abort: another mount is there now")
	}
	if err := unix.Unmount(at.ProcPath(fd), unix.MNT_FORCE); err != nil && !errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("abort: %w", kernel.ExplainPrivilege(err))
	}
	return nil
}
