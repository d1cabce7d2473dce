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

// promptAnswer is a time within which a healthy daemon answers. If it does, the table need not be read.
const promptAnswer = 100 * time.Millisecond

// awaitDaemon protects the last known mount of a FUSE file system. The daemon ends with that mount, or its driver stops it
// next, and it may still hold data that was written and closed long ago. So the daemon must have answered in this call, or
// be dead, or have been silent for long. awaitDaemon returns the zero Step once m may go.
//
// copiesGo says that the removal propagates to m's copies on other paths, as an unmount does and an eviction does not.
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

// awaitAnswer returns the next step of finding out whether m's daemon is ready to lose m.
func (s *situation) awaitAnswer(m *mounttable.Mount, copiesGo bool) Step {
	result, asked := s.healthOf(m)
	backlog, askedBacklog := s.Backlogs[m.Device]
	remaining := s.lastMountSilence() - result.Silent
	switch {
	case result.IsDead(), result.Health == report.Hung && remaining <= 0:
		return Step{}
	case asked && result.Health != report.Hung:
		return s.awaitBacklog(m, copiesGo)
	// A daemon that promptly answers one statfs is healthy, and then nothing more has to be learned.
	case s.Point == nil && !asked && !askedBacklog:
		return Step{Op: AskBacklog, Targets: []Target{{Mount: m}}, For: min(promptAnswer, s.Left/3)}
	case !asked && backlog.Prompt:
		return Step{}
	case s.Point == nil && !asked:
		return s.probe(m, min(promptAnswer, s.Left/3))
	// The daemon is slow, so it is worth reading the table to learn whether this is its last mount.
	case s.Point == nil:
		return Step{Op: ReadTable}
	case !s.isLastMount(m, copiesGo):
		return Step{}
	case !asked:
		return s.probe(m, min(s.Left/3, max(remaining, promptAnswer)))
	case s.mayStillAskIfBusy(m):
		return Step{Op: AskIfBusy, Targets: []Target{{Mount: m}}} // if it is in use, "busy" tells the caller more than "pending"
	}
	if left := s.timeToWait(); left > 0 {
		return s.probeFurther(m, min(remaining, left))
	}
	return fail(report.Pending(fmt.Sprintf("the daemon of %s has answered nothing for %v, and may hold unwritten data; "+
		"its last mount stays until it answers or ends, or for %v of silence; call again later", m, result.Silent.Round(time.Second), s.lastMountSilence())))
}

// mayStillAskIfBusy reports whether m is the top layer, and the kernel has not yet said whether it is in use.
func (s *situation) mayStillAskIfBusy(m *mounttable.Mount) bool {
	top := s.Point.Top()
	return top != nil && m.ID == top.ID && s.Uses[m.ID] == NotAsked && !s.isRefused(m)
}

// timeToWait is the time that is left, less a margin, so that our error reaches the caller before its deadline does.
func (s *situation) timeToWait() time.Duration { return s.Left - min(s.Limit/10, time.Second) }

// lastMountSilence is how long a daemon may be silent before it loses its last mount all the same.
func (s *situation) lastMountSilence() time.Duration {
	if s.Force {
		return s.forceAfter()
	}
	return cmp.Or(s.LastMountSilence, deadline.LastMountSilence)
}

// isLastMount reports whether no mount of m's file system would be left in our own table. Several calls may be removing
// its mounts at once. Each supposes that the earlier ones succeed, so the latest is the one that waits for the daemon.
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
		copies = s.knownTables().Reach(m).Copies
	}
	return !slices.ContainsFunc(table.Of(m.Device), func(other *mounttable.Mount) bool {
		located := mounttable.Located{Mount: other, Table: table}
		place, _ := table.PlaceUnder(other)
		return !going[place] && !s.isOurs(located) && !slices.Contains(copies, located)
	})
}
