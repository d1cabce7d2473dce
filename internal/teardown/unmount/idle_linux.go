package unmount

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/teardown/decide"
)

// markIfIdle gives EBUSY for a mount that has a child or a user, and EAGAIN for any other, which it only marks.
// A second call would unmount a marked mount, so each must follow a look at the mount, which takes the mark off.
func markIfIdle(e dirfd.Entry) error {
	return unix.Unmount(e.ProcPath(), unix.MNT_EXPIRE|unix.UMOUNT_NOFOLLOW)
}

// isIdle reports whether the kernel finds nobody using the mount. Ask it only of the lowest layer: together with another
// caller's mark the question may unmount it, which does no harm there.
func isIdle(e dirfd.Entry) bool { return errors.Is(markIfIdle(e), unix.EAGAIN) }

func (r *removal) askIfBusy(ctx context.Context, targets []decide.Target) {
	if r.facts.Uses == nil {
		r.facts.Uses = map[int]decide.Use{}
	}
	// The lock keeps another caller's mark from coming between our look and our own.
	unlock, locked := r.lockDirectory(ctx)
	defer unlock()
	for _, t := range targets {
		if r.facts.Uses[t.ID] = decide.CouldNotAsk; locked {
			r.facts.Uses[t.ID] = r.useOf(t.Mount)
		}
		if r.facts.Uses[t.ID] == decide.Busy {
			r.noteRefusal(t.Mount, decide.Refusal{By: decide.Kernel, Err: unix.EBUSY})
		}
	}
}

func (r *removal) useOf(m *mounttable.Mount) decide.Use {
	e, closeEntry, err := r.entryOf(m)
	if err != nil {
		return decide.CouldNotAsk
	}
	defer closeEntry()
	if id, err := dirfd.MountID(e.Dir, e.Name); err != nil || id != m.ID {
		return decide.CouldNotAsk
	}
	defer isOnTop(e, m) // for the look, so that no mark stays
	switch err := markIfIdle(e); {
	case errors.Is(err, unix.EBUSY):
		return decide.Busy
	case errors.Is(err, unix.EAGAIN):
		return decide.Idle
	}
	return decide.CouldNotAsk
}
