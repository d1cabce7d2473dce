package decide

import (
	"fmt"
	"time"

	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// awaitBacklog is the rest of awaitDaemon, for a daemon that has answered. That does not show that it could store its
// data, so the last mount stays for as long as it would under stock: until a statfs has been answered, as umount(8)
// asks one, and for a moment after a stall. The limit is that of a silence.
func (s *situation) awaitBacklog(m *mounttable.Mount, copiesGo bool) Step {
	backlog, asked := s.Backlogs[m.Device]
	missing, targets := s.lastMountSilence()-backlog.Unanswered, []Target{{Mount: m}}
	switch {
	case !asked:
		return Step{Op: AskBacklog, Targets: targets, For: min(promptAnswer, s.Left/3)}
	case backlog.Unanswered == 0 && backlog.CatchUp == 0, missing <= 0:
		return Step{}
	case s.Point == nil:
		return Step{Op: ReadTable}
	case !s.isLastMount(m, copiesGo):
		return Step{}
	case s.mayStillAskIfBusy(m):
		return Step{Op: AskIfBusy, Targets: targets} // a holder is the better explanation
	case backlog.Unanswered == 0:
		return Step{Op: LetCatchUp, Targets: targets, For: min(backlog.CatchUp, s.Left/2)}
	}
	if left := s.timeToWait(); left > 0 {
		return Step{Op: AskBacklog, Targets: targets, For: min(missing, left, busyPatience)}
	}
	return fail(report.Pending(fmt.Sprintf("the daemon of %s has left a statfs unanswered for %v, and may be waiting to store data; "+
		"its last mount stays until it answers or ends, or for %v; call again later", m, backlog.Unanswered.Round(time.Second), s.lastMountSilence())))
}
