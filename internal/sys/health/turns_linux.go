package health

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// A FUSE server that reads a probe and never answers keeps the probing process from ending. So that a command which is
// run every minute leaves one such process and not thousands, the commands take turns at each file system. A turn is a
// lock on the byte with the file system's number. It outlasts the command exactly if a thread is stuck, since that
// thread keeps the descriptor open.
//
// The locked file only has to be the same for all, and closed to other users. This one also keeps no disk in use.
const turnsFile = "/proc/1/fd"

// turns is this process's side of that.
type turns struct {
	sync.Mutex
	// fd is -1 unless this process takes turns.
	fd int
	// probes counts this process's unanswered probes of each file system. They share one turn.
	probes map[mounttable.Device]int
}

// TakeTurns has ProbeInTurn take turns with other processes. It comes before any probe.
//
// It is for a process that ends soon after its survey. One that lasts would hold a turn past a mount's
// recovery, and has no need: it never probes a file system again while its own probe is blocked.
func (p *Prober) TakeTurns() {
	if fd, err := unix.Open(turnsFile, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil { // otherwise it just probes
		p.turns.fd = fd
	}
}

// ProbeInTurn is ProbePath for a survey, which takes turns if TakeTurns was called.
// An answer that came late counts as Unanswered for that long.
func (p *Prober) ProbeInTurn(ctx context.Context, path string, m *mounttable.Mount, limit time.Duration) Result {
	if m.IsFUSE() && !p.takeTurn(ctx, m.Device, limit) {
		return Result{Health: report.Hung, Cause: errors.New("no answer to an earlier probe, nor within " + limit.String() + " more")}
	}
	began := p.guard.Now()
	result := p.ProbePath(ctx, path, m, limit)
	if took := p.guard.Since(began); took >= deadline.Probe {
		result.Unanswered = max(result.Unanswered, took)
	}
	if m.IsFUSE() && result.Health != report.Hung && ctx.Err() == nil {
		p.endTurn(m.Device)
	}
	return result
}

// takeTurn reports false if another process keeps the turn for as long as limit.
func (p *Prober) takeTurn(ctx context.Context, device mounttable.Device, limit time.Duration) bool {
	for end := p.guard.Now().Add(limit); p.turns.fd >= 0 && !p.tryTurn(device); {
		if p.guard.Now().After(end) || !p.guard.Sleep(ctx, time.Millisecond+rand.N(20*time.Millisecond)) {
			return false
		}
	}
	return true
}

// tryTurn takes a shared lock, the only kind that a directory has, and gives way if anybody else has one too.
// Where locks fail, every process has its turn at once.
func (p *Prober) tryTurn(device mounttable.Device) bool {
	p.turns.Lock()
	defer p.turns.Unlock()
	if p.turns.probes[device] == 0 {
		p.turns.lock(device, unix.F_OFD_SETLK, unix.F_RDLCK)
		if p.turns.lock(device, unix.F_OFD_GETLK, unix.F_WRLCK) == unix.F_RDLCK {
			p.turns.lock(device, unix.F_OFD_SETLK, unix.F_UNLCK)
			return false
		}
	}
	p.turns.probes[device]++
	return true
}

func (p *Prober) endTurn(device mounttable.Device) {
	if p.turns.fd < 0 {
		return
	}
	p.turns.Lock()
	defer p.turns.Unlock()
	if p.turns.probes[device]--; p.turns.probes[device] == 0 {
		p.turns.lock(device, unix.F_OFD_SETLK, unix.F_UNLCK)
	}
}

// lock returns the kind of lock that F_OFD_GETLK finds in the way.
func (t *turns) lock(device mounttable.Device, command int, kind int16) int16 {
	region := unix.Flock_t{Type: kind, Start: int64(device.Major)<<32 | int64(device.Minor), Len: 1}
	if unix.FcntlFlock(uintptr(t.fd), command, &region) != nil {
		return unix.F_UNLCK
	}
	return region.Type
}
