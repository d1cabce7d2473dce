package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// A daemon in good order answers well within this, which spares the read of the table.
const promptAnswer = 100 * time.Millisecond

// awaitDaemon is the rule for the last mount in sight of a FUSE file system. Its daemon ends with it, or is stopped by
// its driver next, and may hold data that was written and closed long ago. So the daemon must have answered in this
// call, or be dead, or have been silent for long. It returns no step once m may go.
//
// copiesGo is false for an eviction, which leaves the copies that propagation has made on other paths.
func (s *situation) awaitDaemon(m *mounttable.Mount, copiesGo bool) Step {
	if !m.IsFUSE() || s.Ephemeral || s.SubPath || s.Confirmed {
		return Step{}
	}
	step := s.awaitAnswer(m, copiesGo)
	if result, _ := s.healthOf(m); step.Op != "" && (result.Stalls() || s.Backlogs[m.Device].Unanswered > 0) {
		step.WaitsForDaemon = true
	}
	return step
}

func (s *situation) awaitAnswer(m *mounttable.Mount, copiesGo bool) Step {
	result, asked := s.healthOf(m)
	backlog, askedBacklog := s.Backlogs[m.Device]
	missing := s.lastMountSilence() - result.Silent
	switch {
	case result.IsDead(), result.Health == report.Hung && missing <= 0:
		return Step{}
	case asked && result.Health != report.Hung:
		return s.awaitBacklog(m, copiesGo)
	// The usual daemon is asked one question, and its prompt answer settles all.
	case s.Point == nil && !asked && !askedBacklog:
		return Step{Op: AskBacklog, Targets: []Target{{Mount: m}}, For: min(promptAnswer, s.Left/3)}
	case !asked && backlog.Prompt:
		return Step{}
	case s.Point == nil && !asked:
		return s.probe(m, min(promptAnswer, s.Left/3))
	case s.Point == nil:
		return Step{Op: ReadTable}
	case !s.isLastMount(m, copiesGo):
		return Step{}
	case !asked:
		return s.probe(m, min(s.Left/3, max(missing, promptAnswer)))
	case s.mayStillAskIfBusy(m):
		return Step{Op: AskIfBusy, Targets: []Target{{Mount: m}}} // a holder is the better explanation
	}
	if left := s.timeToWait(); left > 0 {
		return s.listenFor(m, min(missing, left))
	}
	return fail(report.Pending(fmt.Sprintf("the daemon of %s has answered nothing for %v, and may hold unwritten data; "+
		"its last mount stays until it answers or ends, or for %v of silence; call again later", m, result.Silent.Round(time.Second), s.lastMountSilence())))
}

// mayStillAskIfBusy reports whether m is the top layer, and the kernel has not yet said whether it is in use.
func (s *situation) mayStillAskIfBusy(m *mounttable.Mount) bool {
	top := s.Point.Top()
	return top != nil && m.ID == top.ID && s.Uses[m.ID] == NotAsked && !s.isRefused(m)
}

// timeToWait keeps back a little of the time that is left, so that the answer reaches the caller before its deadline does.
func (s *situation) timeToWait() time.Duration { return s.Left - min(s.Limit/10, time.Second) }

func (s *situation) lastMountSilence() time.Duration {
	if s.Force {
		return s.forceAfter()
	}
	return cmp.Or(s.LastMountSilence, deadline.LastMountSilence)
}

// isLastMount reports whether no mount of m's file system would be left in our own table. Of the calls that remove
// such mounts at the same time, each counts on the earlier ones to succeed, so the latest is the one that waits.
func (s *situation) isLastMount(m *mounttable.Mount, copiesGo bool) bool {
	table := s.Point.Table
	going := map[mounttable.Place]bool{}
	for _, other := range table.Of(m.Device) {
		if place, placed := table.PlaceUnder(other); placed && s.Leaving[other.Point] {
			going[place] = true
		}
	}
	var copies []mounttable.Located
	if copiesGo {
		copies = s.world().Reach(m).Copies
	}
	return !slices.ContainsFunc(table.Of(m.Device), func(other *mounttable.Mount) bool {
		located := mounttable.Located{Mount: other, Table: table}
		place, _ := table.PlaceUnder(other)
		return !going[place] && !s.isOurs(located) && !slices.Contains(copies, located)
	})
}
