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

// diskReleases follows the disks that one call unmounts at or under an entry, until the kernel has let go of them.
// A disk stays in use after its last unmount while an overlay has a layer on it, while it is frozen, and while a copy
// that no table lists is held. The caller is about to detach it. A nil value follows nothing.
type diskReleases struct {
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
func (d *diskReleases) expect(m *mounttable.Mount, isLast bool) (unmounted func()) {
	if d == nil || m.Device.Major == 0 && m.Type != "btrfs" {
		return func() {}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ended || !isLast && isBindOfADirectory(d.eng, m) {
		return func() {}
	}
	if !isLast && d.eng.Mounts.KnowsAnotherMount(d.top, m.Device) {
		if d.unnoted == nil {
			d.unnoted = map[mounttable.Device]*mounttable.Mount{}
		}
		d.unnoted[m.Device] = m
		return func() {}
	}
	if !d.add(m, isLast) {
		return func() {}
	}
	writeNotes(d.top, d.notes)
	return d.markFlushing()
}

// isBindOfADirectory picks out a part of a disk that somebody else has mounted, and that the caller will not detach.
// A subvolume of btrfs looks the same.
func isBindOfADirectory(eng *engine.Engine, m *mounttable.Mount) bool {
	return m.Root != "/" && !eng.Mounts.MadeHere(m) && (m.Type != "btrfs" || !layout.IsStagedAt(m.Point))
}

// add makes a note of the disk of m, and reports false if this process has no node for that disk.
func (d *diskReleases) add(m *mounttable.Mount, isLast bool) bool {
	if m.Source == "" && m.Device.Major == 0 {
		// Only its source leads to the device of a btrfs, and before Linux 6.13 only the table has that.
		if table, err := d.eng.Mounts.Read(); err == nil && table.ByID(m.ID) != nil {
			m = table.ByID(m.ID)
		}
	}
	note, found := noteOf(m)
	if !found {
		return false
	}
	info, err := dirfd.Stat(d.top.Dir, d.top.Name)
	note.OnFile = err == nil && info.Type != unix.S_IFDIR
	note.Last = isLast || d.eng.Mounts.MadeHere(m) || m.Root == "/" && layout.IsStagedAt(m.Point)
	d.load()
	d.notes = slices.DeleteFunc(d.notes, func(old diskNote) bool {
		if old.Device != note.Device || old.Sequence != note.Sequence || old.Boot != note.Boot {
			return !old.isClaimed()
		}
		// The new note replaces one of the same disk. If another call made that, its unmount may still be flushing.
		note.Last, note.isNew = note.Last || old.Last, note.isNew && old.isNew
		return true
	})
	d.notes = append(d.notes, note)
	return true
}

func (d *diskReleases) load() {
	if !d.loaded {
		d.notes, d.loaded = readNotes(d.top), true
	}
}

// A mount leaves the table before its data is written. Meanwhile its unmounter has a lock on one byte of the entry's
// directory, which other processes can see, and which ends when the last of its threads has.
func (d *diskReleases) flushLock(kind int16) *unix.Flock_t {
	digest := digestOf(d.top)
	return &unix.Flock_t{Type: kind, Start: int64(binary.BigEndian.Uint32(digest[:])), Len: 1}
}

func (d *diskReleases) markFlushing() (end func()) {
	fd, err := dirfd.OpenDir(d.top.Dir, ".")
	if err != nil {
		return func() {}
	}
	// Without the lock, another process says busy where it would have said pending.
	_ = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, d.flushLock(unix.F_RDLCK))
	return func() {
		_ = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, d.flushLock(unix.F_UNLCK)) // a fork may share the descriptor
		dirfd.Close(fd)
	}
}

// isFlushing reports whether the unmount behind another call's note has not returned yet.
func (d *diskReleases) isFlushing() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ended {
		return false
	}
	if d.load(); !slices.ContainsFunc(d.notes, func(note diskNote) bool { return !note.isNew }) {
		return false
	}
	fd, err := dirfd.OpenDir(d.top.Dir, ".")
	if err != nil {
		return false
	}
	defer dirfd.Close(fd)
	lock := d.flushLock(unix.F_WRLCK)
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, lock) == nil && lock.Type != unix.F_UNLCK
}

// awaitOthersFlush waits for an unmount that another process has begun on the entry.
func (d *diskReleases) awaitOthersFlush(ctx context.Context) error {
	for backoff := d.eng.Backoff(); d != nil && d.isFlushing(); {
		if !backoff.Wait(ctx, deadline.Unmount) {
			return report.ErrPending
		}
	}
	return nil
}

// confirm comes after the entry's removal, which drops the idle copies that other namespaces had on it.
// While a disk is still in use it puts the entry back, so that a caller who only looks for that calls again.
func (d *diskReleases) confirm(ctx context.Context) error {
	failure := d.awaitOthersFlush(ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	hadNotes := len(d.notes) > 0
	for device, m := range d.unnoted {
		// Another call may have taken the other mount at the same time.
		if !d.eng.Mounts.KnowsAnotherMount(d.top, device) {
			d.add(m, false)
		}
	}
	d.unnoted = nil // the removal of a symlink to the mount point confirms again, and finds nothing left to do
	claim := claimCheck{eng: d.eng}
	if failure == nil {
		d.notes = slices.DeleteFunc(d.notes, func(note diskNote) bool { return !claim.stands(ctx, note) })
		for i := range d.notes {
			d.notes[i].Last = true
		}
	}
	if hadNotes || len(d.notes) > 0 {
		writeNotes(d.top, d.notes)
	}
	if len(d.notes) == 0 {
		return nil
	}
	if failure == nil {
		failure = claim.explain(d.notes[0])
	}
	if err := d.top.MakeMountPoint(d.notes[0].OnFile); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("%w; the mount point could not be put back: %s", failure, err.Error())
	}
	return failure
}

func (d *diskReleases) end() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ended = true
}
