package health

import (
	"context"
	"sync"
	"time"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/mounttable"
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

var backlogs = struct {
	sync.Mutex
	// statfs holds the questions whose answer no caller has had yet, and caughtUp the end of each daemon's time to catch up.
	statfs   map[mounttable.Device]*statfsCall
	caughtUp map[mounttable.Device]time.Time
}{statfs: map[mounttable.Device]*statfsCall{}, caughtUp: map[mounttable.Device]time.Time{}}

type statfsCall struct {
	began    time.Time
	answered chan struct{}
}

// AskBacklog waits up to limit for the answer to a statfs of m, which is on top at the entry.
// The question stays open for the next call.
func AskBacklog(ctx context.Context, e at.Entry, m *mounttable.Mount, limit time.Duration) Backlog {
	c := openStatfs(m.Device, byEntry(e, m))
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	select {
	case <-c.answered:
		c.forget(m.Device)
		return KnownBacklog(m)
	case <-ctx.Done():
		return Backlog{Unanswered: time.Since(c.began)}
	}
}

// KnownBacklog is AskBacklog for a mount that no path leads to. It asks nothing.
func KnownBacklog(m *mounttable.Mount) Backlog {
	backlogs.Lock()
	defer backlogs.Unlock()
	return Backlog{CatchUp: max(time.Until(backlogs.caughtUp[m.Device]), 0)}
}

func openStatfs(device mounttable.Device, by route) *statfsCall {
	backlogs.Lock()
	defer backlogs.Unlock()
	if c := backlogs.statfs[device]; c != nil {
		return c
	}
	c, ask := &statfsCall{began: time.Now(), answered: make(chan struct{})}, by(statfs)
	backlogs.statfs[device] = c
	go func() {
		answer := ask()
		noteAnswer(device, c.began, answer)
		if close(c.answered); isDisconnection(answer) {
			c.forget(device) // the device's number may soon be another file system's
			return
		}
		time.AfterFunc(answerKept, func() { c.forget(device) })
	}()
	return c
}

func (c *statfsCall) forget(device mounttable.Device) {
	backlogs.Lock()
	defer backlogs.Unlock()
	if backlogs.statfs[device] == c {
		delete(backlogs.statfs, device)
	}
}

// noteAnswer is told of the end of each question.
func noteAnswer(device mounttable.Device, asked time.Time, answer error) {
	if time.Since(asked) < lateAnswer || isDisconnection(answer) {
		return
	}
	backlogs.Lock()
	defer backlogs.Unlock()
	backlogs.caughtUp[device] = time.Now().Add(catchUp)
	time.AfterFunc(catchUp, func() {
		backlogs.Lock()
		defer backlogs.Unlock()
		if !time.Now().Before(backlogs.caughtUp[device]) {
			delete(backlogs.caughtUp, device)
		}
	})
}
