package unmount

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/unmount/decide"
)

// markIfIdle gives EBUSY for a mount that has a child or a user, and EAGAIN for any other, which it only marks.
// A second call would unmount a marked mount, so each must follow a look at the mount, which takes the mark off.
func markIfIdle(e at.Entry) error {
	return unix.Unmount(e.ProcPath(), unix.MNT_EXPIRE|unix.UMOUNT_NOFOLLOW)
}

// isIdle is for the lowest layer, which another caller's mark may unmount without harm.
func isIdle(e at.Entry) bool { return errors.Is(markIfIdle(e), unix.EAGAIN) }

func (r *removal) askIfBusy(ctx context.Context, targets []decide.Target) {
	if r.facts.Idle == nil {
		r.facts.Idle = map[int]bool{}
	}
	// The lock keeps another caller's mark from coming between our look and our own.
	unlock, err := r.lockDirectory(ctx)
	if err == nil {
		defer unlock()
	}
	for _, t := range targets {
		if r.facts.Idle[t.ID] = err != nil || !r.isBusy(t); !r.facts.Idle[t.ID] {
			r.note(t.Mount, decide.Refusal{By: decide.Kernel, Err: unix.EBUSY})
		}
	}
}

// isBusy is false where the kernel cannot be asked. The scan for holders is then all that there is.
func (r *removal) isBusy(t decide.Target) bool {
	e, closeEntry, err := r.entryOf(t.Mount)
	if err != nil {
		return false
	}
	defer closeEntry()
	id, err := at.MountID(e.Dir, e.Name)
	if err != nil || id != t.ID {
		return false
	}
	defer isOnTop(e, t.Mount) // for the look, so that no mark stays
	return errors.Is(markIfIdle(e), unix.EBUSY)
}
