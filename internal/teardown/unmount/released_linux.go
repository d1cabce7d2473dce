package unmount

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// releases follows the disks that one call unmounts at or under an entry, until the kernel has let go of them.
// A disk stays in use after its last unmount while an overlay has a layer on it, while it is frozen, and while a copy
// that no table lists is held. The caller is about to detach it. A nil value follows nothing.
type releases struct {
	eng *engine.Engine

	mu  sync.Mutex
	top dirfd.Entry
	// ended says that top's descriptor may be closed. Work that was abandoned can outlive the call.
	ended bool
	// notes are what is on the disk, once loaded is set.
	notes  []diskNote
	loaded bool
	// unnoted holds the disks that had another mount at the time, and so needed no note.
	unnoted map[mounttable.Device]*mounttable.Mount
}

// expect is called before m is unmounted, and what it returns afterwards. isLast says that a complete look has found no
// other mount of that disk.
func (l *releases) expect(m *mounttable.Mount, isLast bool) (unmounted func()) {
	if l == nil || m.Device.Major == 0 && m.Type != "btrfs" {
		return func() {}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended || !isLast && isBindOfADirectory(l.eng, m) {
		return func() {}
	}
	if !isLast && l.eng.Mounts.IsKnownBeside(l.top, m.Device) {
		if l.unnoted == nil {
			l.unnoted = map[mounttable.Device]*mounttable.Mount{}
		}
		l.unnoted[m.Device] = m
		return func() {}
	}
	if !l.add(m, isLast) {
		return func() {}
	}
	writeNotes(l.top, l.notes)
	return l.markFlushing()
}

// isBindOfADirectory picks out a part of a disk that somebody else has mounted, and that the caller will not detach.
// A subvolume of btrfs looks the same.
func isBindOfADirectory(eng *engine.Engine, m *mounttable.Mount) bool {
	return m.Root != "/" && !eng.Mounts.MadeHere(m) && (m.Type != "btrfs" || !layout.IsStagedAt(m.Point))
}

func (l *releases) add(m *mounttable.Mount, isLast bool) bool {
	if m.Source == "" && m.Device.Major == 0 {
		// Only its source leads to the device of a btrfs, and before Linux 6.13 only the table has that.
		if table, err := l.eng.Mounts.Read(); err == nil && table.ByID(m.ID) != nil {
			m = table.ByID(m.ID)
		}
	}
	note, found := noteOf(m)
	if !found {
		return false
	}
	info, err := dirfd.Stat(l.top.Dir, l.top.Name)
	note.OnFile = err == nil && info.Type != unix.S_IFDIR
	note.Last = isLast || l.eng.Mounts.MadeHere(m) || m.Root == "/" && layout.IsStagedAt(m.Point)
	l.load()
	l.notes = slices.DeleteFunc(l.notes, func(old diskNote) bool {
		isSame := old.Device == note.Device && old.Sequence == note.Sequence && old.Boot == note.Boot
		// The maker of an older note may still be flushing.
		note.Last, note.isNew = note.Last || isSame && old.Last, note.isNew && (!isSame || old.isNew)
		return isSame || !old.isClaimed()
	})
	l.notes = append(l.notes, note)
	return true
}

func (l *releases) load() {
	if !l.loaded {
		l.notes, l.loaded = readNotes(l.top), true
	}
}

// A mount leaves the table before its data is written. Meanwhile its unmounter has a lock on one byte of the entry's
// directory, which other processes can see, and which ends when the last of its threads has.
func (l *releases) flushLock(kind int16) *unix.Flock_t {
	digest := digestOf(l.top)
	return &unix.Flock_t{Type: kind, Start: int64(binary.BigEndian.Uint32(digest[:])), Len: 1}
}

func (l *releases) markFlushing() (end func()) {
	fd, err := dirfd.OpenDir(l.top.Dir, ".")
	if err != nil {
		return func() {}
	}
	// Without the lock, another process says busy where it would have said pending.
	_ = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, l.flushLock(unix.F_RDLCK))
	return func() {
		_ = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, l.flushLock(unix.F_UNLCK)) // a fork may share the descriptor
		dirfd.Close(fd)
	}
}

func (l *releases) isFlushing() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return false
	}
	if l.load(); !slices.ContainsFunc(l.notes, func(note diskNote) bool { return !note.isNew }) {
		return false
	}
	fd, err := dirfd.OpenDir(l.top.Dir, ".")
	if err != nil {
		return false
	}
	defer dirfd.Close(fd)
	lock := l.flushLock(unix.F_WRLCK)
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, lock) == nil && lock.Type != unix.F_UNLCK
}

// awaitOthersFlush waits for an unmount that another process has begun on the entry.
func (l *releases) awaitOthersFlush(ctx context.Context) error {
	for backoff := l.eng.Backoff(); l != nil && l.isFlushing(); {
		if !backoff.Wait(ctx, deadline.Unmount) {
			return report.ErrPending
		}
	}
	return nil
}

// confirm comes after the entry's removal, which drops the idle copies that other namespaces had on it.
// While a disk is still in use it puts the entry back, so that a caller who only looks for that calls again.
func (l *releases) confirm(ctx context.Context) error {
	failure := l.awaitOthersFlush(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	hadNotes := len(l.notes) > 0
	for device, m := range l.unnoted {
		// Another call may have taken the other mount at the same time.
		if !l.eng.Mounts.IsKnownBeside(l.top, device) {
			l.add(m, false)
		}
	}
	l.unnoted = nil // the removal of a symlink to the mount point confirms again, and finds nothing left to do
	claim := claimCheck{eng: l.eng}
	if failure == nil {
		l.notes = slices.DeleteFunc(l.notes, func(note diskNote) bool { return !claim.stands(ctx, note) })
		for i := range l.notes {
			l.notes[i].Last = true
		}
	}
	if hadNotes || len(l.notes) > 0 {
		writeNotes(l.top, l.notes)
	}
	if len(l.notes) == 0 {
		return nil
	}
	if failure == nil {
		failure = claim.explain(l.notes[0])
	}
	if err := l.top.MakeMountPoint(l.notes[0].OnFile); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("%w; the mount point could not be put back: %s", failure, err.Error())
	}
	return failure
}

func (l *releases) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
}
