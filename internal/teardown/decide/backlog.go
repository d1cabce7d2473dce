package decide

import (
	"fmt"
	"time"

	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// awaitBacklog protects the last mount of a FUSE daemon that answers, but may be behind with storing its data. The mount
// stays for as long as it would under stock, whose umount(8) calls statfs first: until a statfs has been answered. After a
// stall the daemon also gets a moment to catch up. The wait has the same limit as that for a silent daemon.
func (s *situation) awaitBacklog(m *mounttable.Mount, copiesGo bool) Step {
	backlog, asked := s.Backlogs[m.Device]
	remaining, targets := s.lastMountSilence()-backlog.Unanswered, []Target{{Mount: m}}
	switch {
	case !asked:
		return Step{Op: AskBacklog, Targets: targets, For: min(promptAnswer, s.Left/3)}
	case backlog.Unanswered == 0 && backlog.CatchUp == 0, remaining <= 0:
		return Step{}
	case s.Point == nil:
		return Step{Op: ReadTable}
	case !s.isLastMount(m, copiesGo):
		return Step{}
	case s.mayStillAskIfBusy(m):
		return Step{Op: AskIfBusy, Targets: targets} // if it is in use, "busy" tells the caller more than "pending"
	case backlog.Unanswered == 0:
		return Step{Op: LetCatchUp, Targets: targets, For: min(backlog.CatchUp, s.Left/2)}
	}
	if left := s.timeToWait(); left > 0 {
		return Step{Op: AskBacklog, Targets: targets, For: min(remaining, left, busyRetry)}
	}
	return fail(report.Pending(fmt.Sprintf("the daemon of %s has left a statfs unanswered for %v, and may be waiting to store data; "+
		"its last mount stays until it answers or ends, or for %v; call again later", m, backlog.Unanswered.Round(time.Second), s.lastMountSilence())))
}
