package health

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

const (
	// Under stock a stall holds up the unpublish already, so a daemon then has at least the kubelet's pause before
	// the unstage, which is 100 ms, and the time of two runs of umount(8). catchUp is well over that.
	lateAnswer = 100 * time.Millisecond
	catchUp    = 2 * time.Second
	// An answer that came between two calls is kept for longer than the kubelet's longest pause. Otherwise a statfs that
	// takes longer than a call may last would be asked anew for good.
	answerKept = 5 * time.Minute
)

// backlogs is what is remembered of FUSE daemons that were late.
type backlogs struct {
	sync.Mutex
	// statfsAnswered has a key for each daemon whose statfs a caller has given up on, and says whether the answer has come since.
	statfsAnswered map[mounttable.Device]bool
	// caughtUp holds the end of each daemon's time to catch up.
	caughtUp map[mounttable.Device]time.Time
}

// AskBacklog waits up to limit for the answer to a statfs of m, which is on top at the entry.
// The question stays open for the next call.
func (p *Prober) AskBacklog(ctx context.Context, e dirfd.Entry, m *mounttable.Mount, limit time.Duration) Backlog {
	p.backlogs.Lock()
	answered := p.backlogs.statfsAnswered[m.Device]
	p.backlogs.statfsAnswered[m.Device] = false
	p.backlogs.Unlock()

	arrived, prompt := p.guard.Now(), false
	if !answered {
		ctx, cancel := p.guard.WithTimeout(ctx, limit)
		defer cancel()
		waited := p.await(ctx, inquiry{device: m.Device, topic: topic{root: m.Root, second: true}, ask: statfs, by: byEntry(e, m)}, math.MaxInt64)
		if !waited.answered {
			return Backlog{Unanswered: waited.took}
		}
		prompt = waited.took <= p.guard.Since(arrived) && !errors.Is(waited.answer, errElsewhere)
	}
	p.forgetStatfs(m.Device)
	backlog := p.KnownBacklog(m)
	backlog.Prompt = prompt && backlog.CatchUp == 0
	return backlog
}

// KnownBacklog is AskBacklog for a mount that no path leads to. It asks nothing.
func (p *Prober) KnownBacklog(m *mounttable.Mount) Backlog {
	p.backlogs.Lock()
	defer p.backlogs.Unlock()
	return Backlog{CatchUp: max(p.backlogs.caughtUp[m.Device].Sub(p.guard.Now()), 0)}
}

func (p *Prober) forgetStatfs(device mounttable.Device) {
	p.backlogs.Lock()
	defer p.backlogs.Unlock()
	delete(p.backlogs.statfsAnswered, device)
}

// noteAnswer is told of the end of each question.
func (p *Prober) noteAnswer(device mounttable.Device, t topic, asked time.Time, answer error) {
	if isDisconnection(answer) {
		p.forgetStatfs(device) // the device's number may soon be another file system's
		return
	}
	if p.guard.Since(asked) < lateAnswer {
		return
	}
	p.backlogs.Lock()
	defer p.backlogs.Unlock()
	if _, awaited := p.backlogs.statfsAnswered[device]; awaited && t.second {
		p.backlogs.statfsAnswered[device] = true
		p.guard.AfterFunc(answerKept, func() { p.forgetStatfs(device) })
	}
	p.backlogs.caughtUp[device] = p.guard.Now().Add(catchUp)
	p.guard.AfterFunc(catchUp, func() {
		p.backlogs.Lock()
		defer p.backlogs.Unlock()
		if !p.guard.Now().Before(p.backlogs.caughtUp[device]) {
			delete(p.backlogs.caughtUp, device)
		}
	})
}
