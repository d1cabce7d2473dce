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

var backlogs = struct {
	sync.Mutex
	// statfsAnswered has a key for each daemon whose statfs a caller has given up on, and says whether the answer has come since.
	statfsAnswered map[mounttable.Device]bool
	// caughtUp holds the end of each daemon's time to catch up.
	caughtUp map[mounttable.Device]time.Time
}{statfsAnswered: map[mounttable.Device]bool{}, caughtUp: map[mounttable.Device]time.Time{}}

// AskBacklog waits up to limit for the answer to a statfs of m, which is on top at the entry.
// The question stays open for the next call.
func AskBacklog(ctx context.Context, e dirfd.Entry, m *mounttable.Mount, limit time.Duration) Backlog {
	backlogs.Lock()
	answered := backlogs.statfsAnswered[m.Device]
	backlogs.statfsAnswered[m.Device] = false
	backlogs.Unlock()

	arrived, prompt := time.Now(), false
	if !answered {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		heard := inquiry{device: m.Device, topic: topic{root: m.Root, second: true}, ask: statfs, by: byEntry(e, m)}.await(ctx, math.MaxInt64)
		if !heard.answered {
			return Backlog{Unanswered: heard.took}
		}
		prompt = heard.took <= time.Since(arrived) && !errors.Is(heard.answer, errElsewhere)
	}
	forgetStatfs(m.Device)
	backlog := KnownBacklog(m)
	backlog.Prompt = prompt && backlog.CatchUp == 0
	return backlog
}

// KnownBacklog is AskBacklog for a mount that no path leads to. It asks nothing.
func KnownBacklog(m *mounttable.Mount) Backlog {
	backlogs.Lock()
	defer backlogs.Unlock()
	return Backlog{CatchUp: max(time.Until(backlogs.caughtUp[m.Device]), 0)}
}

func forgetStatfs(device mounttable.Device) {
	backlogs.Lock()
	defer backlogs.Unlock()
	delete(backlogs.statfsAnswered, device)
}

// noteAnswer is told of the end of each question.
func noteAnswer(device mounttable.Device, t topic, asked time.Time, answer error) {
	if isDisconnection(answer) {
		forgetStatfs(device) // the device's number may soon be another file system's
		return
	}
	if time.Since(asked) < lateAnswer {
		return
	}
	backlogs.Lock()
	defer backlogs.Unlock()
	if _, awaited := backlogs.statfsAnswered[device]; awaited && t.second {
		backlogs.statfsAnswered[device] = true
		time.AfterFunc(answerKept, func() { forgetStatfs(device) })
	}
	backlogs.caughtUp[device] = time.Now().Add(catchUp)
	time.AfterFunc(catchUp, func() {
		backlogs.Lock()
		defer backlogs.Unlock()
		if !time.Now().Before(backlogs.caughtUp[device]) {
			delete(backlogs.caughtUp, device)
		}
	})
}
