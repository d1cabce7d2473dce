package controller

import (
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// nodeLock chooses one of the agents on a node, as during an upgrade or where two releases overlap. Each has a shared lock
// on one byte of the pods directory, which leaves nothing on the disk, and the one with the highest byte leads.
// Among those of one rank that is the youngest, so that a process which cannot end is in no successor's way.
type nodeLock struct {
	fd int
	// born is the time from the boot to this agent's start, in microseconds.
	born int64
	// own is the highest byte that it has locked.
	own atomic.Int64
}

// The ranks of an agent, which make the high bits of its byte.
const (
	observing int64 = iota << 56
	finishingHolds
	fixing
)

func openNodeLock(podsDir string) (*nodeLock, error) {
	var now unix.Timespec
	fd, err := unix.Open(podsDir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	}
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", podsDir, err)
	}
	return &nodeLock{fd: fd, born: now.Nano() / 1000}, nil
}

// take locks the byte of that rank, and gives up those of higher ones. Where locks fail, each agent leads as if it were alone.
func (l *nodeLock) take(rank int64) {
	l.own.Store(rank + l.born)
	_ = unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: rank + l.born, Len: 1})
	l.unlockFrom(rank + l.born + 1)
}

func (l *nodeLock) unlockFrom(start int64) {
	_ = unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK, Start: start})
}

func (l *nodeLock) leads() bool {
	above := unix.Flock_t{Type: unix.F_WRLCK, Start: l.own.Load() + 1}
	return unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_GETLK, &above) != nil || above.Type == unix.F_UNLCK
}
