package survey

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// A FUSE server that reads a probe and never answers keeps the probing process from ending. So that a command which is
// run every minute leaves one such process and not thousands, the commands take turns at each file system. A turn is a
// lock on the byte with the file system's number. It outlasts the command exactly if a thread is stuck, since that
// thread keeps the descriptor open.
//
// The locked file only has to be the same for all, and closed to other users. This one also keeps no disk in use.
const turnsFile = "/proc/1/fd"

var turns = struct {
	sync.Mutex
	// fd is -1 unless this process takes turns.
	fd int
	// probes counts this process's unanswered probes of each file system. They share one turn.
	probes map[mounttable.Device]int
}{fd: -1, probes: map[mounttable.Device]int{}}

// TakeTurnsAtProbes is for a process that ends soon after its survey. One that lasts would hold a turn past a mount's
// recovery, and has no need: it never probes a file system again while its own probe is blocked.
func TakeTurnsAtProbes() {
	if fd, err := unix.Open(turnsFile, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil { // otherwise it just probes
		turns.fd = fd
	}
}

// takeTurn reports false if another process keeps the turn for as long as limit.
func takeTurn(ctx context.Context, device mounttable.Device, limit time.Duration) bool {
	for end := time.Now().Add(limit); turns.fd >= 0 && !tryTurn(device); {
		if time.Now().After(end) || !deadline.Sleep(ctx, time.Millisecond+rand.N(20*time.Millisecond)) {
			return false
		}
	}
	return true
}

// tryTurn takes a shared lock, the only kind that a directory has, and gives way if anybody else has one too.
// Where locks fail, every process has its turn at once.
func tryTurn(device mounttable.Device) bool {
	turns.Lock()
	defer turns.Unlock()
	if turns.probes[device] == 0 {
		lock(device, unix.F_OFD_SETLK, unix.F_RDLCK)
		if lock(device, unix.F_OFD_GETLK, unix.F_WRLCK) == unix.F_RDLCK {
			lock(device, unix.F_OFD_SETLK, unix.F_UNLCK)
			return false
		}
	}
	turns.probes[device]++
	return true
}

func endTurn(device mounttable.Device) {
	if turns.fd < 0 {
		return
	}
	turns.Lock()
	defer turns.Unlock()
	if turns.probes[device]--; turns.probes[device] == 0 {
		lock(device, unix.F_OFD_SETLK, unix.F_UNLCK)
	}
}

// lock returns the kind of lock that F_OFD_GETLK finds in the way.
func lock(device mounttable.Device, command int, kind int16) int16 {
	region := unix.Flock_t{Type: kind, Start: int64(device.Major)<<32 | int64(device.Minor), Len: 1}
	if unix.FcntlFlock(uintptr(turns.fd), command, &region) != nil {
		return unix.F_UNLCK
	}
	return region.Type
}
