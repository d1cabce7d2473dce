package unmount

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/holders"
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
	if failure == nil {
		l.notes = slices.DeleteFunc(l.notes, func(note diskNote) bool { return !isStillInUse(ctx, l.eng, note) })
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
		failure = explainClaim(l.eng, l.notes[0])
	}
	if err := putBack(l.top, l.notes[0].OnFile); err != nil {
		return fmt.Errorf("%w; the mount point could not be put back: %s", failure, err.Error())
	}
	return failure
}

func (l *releases) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
}

func putBack(e dirfd.Entry, isFile bool) (err error) {
	if isFile {
		err = unix.Mknodat(e.Dir, e.Name, unix.S_IFREG|0o640, 0)
	} else {
		err = unix.Mkdirat(e.Dir, e.Name, 0o750)
	}
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

// The last reference to a file system can take a moment to go, with a thread or a namespace that is ending.
const releasePatience = time.Second

// isStillInUse is false for a disk that has another mount, whose use is then that mount's business.
func isStillInUse(ctx context.Context, eng *engine.Engine, note diskNote) bool {
	if !note.Last && holders.BlindSpot() != nil {
		return false // it may have been a bind of a mount that is out of sight, which would keep it for good
	}
	lists := func(table *mounttable.Table) bool { return len(table.Of(note.fileSystem())) > 0 }
	if !note.isClaimed() {
		return false
	}
	if own, err := eng.Mounts.Read(); err == nil && lists(own) {
		return false
	}
	if others, _ := eng.Holders.Elsewhere(ctx); slices.ContainsFunc(others, lists) { // a mount out of sight leaves it busy
		return false
	}
	for backoff := eng.Backoff(); note.isClaimed(); {
		if !backoff.Wait(ctx, releasePatience) {
			return true
		}
	}
	return false
}

func explainClaim(eng *engine.Engine, note diskNote) error {
	busy := &report.BusyError{Path: note.Point, What: note.What, Holders: eng.Holders.OfDevice(note.Device)}
	tables, _ := eng.Holders.Elsewhere(context.Background()) // only for names
	if own, err := eng.Mounts.Read(); err == nil {
		tables = append([]*mounttable.Table{own}, tables...)
	}
	for _, table := range tables {
		for i := range table.Mounts {
			holder := report.Holder{Name: table.Mounts[i].Point, Use: "overlay"}
			if hasLayerUnder(&table.Mounts[i], note.Point) && !slices.Contains(busy.Holders, holder) {
				busy.Holders = append(busy.Holders, holder)
			}
		}
	}
	// An open descriptor of the device is no claim on it, unless it is exclusive.
	if slices.ContainsFunc(busy.Holders, func(h report.Holder) bool { return h.PID == 0 }) {
		return fmt.Errorf("%w; it is unmounted here, and the device is not free yet", busy)
	}
	return fmt.Errorf("%w; it is unmounted here, and the device is not free yet: a copy may be mounted or held in another namespace, "+
		"an overlay may have a layer on it, or it may be frozen (then mount it again, and run fsfreeze -u)", busy)
}

func hasLayerUnder(m *mounttable.Mount, dir string) bool {
	return m.Type == "overlay" && slices.ContainsFunc(mounttable.SplitOptions(m.SuperOptions), func(option string) bool {
		_, layers, _ := strings.Cut(option, "=")
		return slices.ContainsFunc(strings.Split(layers, ":"), func(layer string) bool { return dirfd.Within(layer, dir) })
	})
}
