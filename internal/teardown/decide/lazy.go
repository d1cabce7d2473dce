package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// proof is the case for a lazy removal. It holds, or needs a step that learns something, or has an obstacle.
type proof struct {
	needs Step
	// mount is what stands in the way, and isBusy says that it is known to be in use. Otherwise doubt is the reason.
	mount  *mounttable.Mount
	isBusy bool
	doubt  error
}

func (p proof) holds() bool { return p.needs.Op == "" && !p.isBusy && p.doubt == nil }

// proveTakingBusy is the rule for taking a mount from under its users. Outside an emptyDir only a server's mount may go:
// it is dead, or it is silent and either the caller forces it or a complete scan finds no holder. Time alone proves
// nothing. A blocked statfs, such as the kubelet's metrics, keeps a mount busy and is no holder.
func (s *situation) proveTakingBusy(m *mounttable.Mount) proof {
	busy := proof{mount: m, isBusy: true}
	result, asked := s.healthOf(m)
	switch {
	case s.mayAbandon(m):
		return proof{}
	case !m.HasServer():
		return busy
	case !asked:
		return proof{needs: s.probe(m, s.Left/2)}
	case result.IsDead():
		return proof{}
	case result.Health != report.Hung:
		return busy
	case s.SubPath && result.Silent >= deadline.Probe, s.Force && result.Silent >= s.forceAfter():
		return proof{}
	case result.Silent < s.silence():
		return busy
	case s.Holders == nil:
		return proof{needs: s.scan()}
	case s.Holders.Incomplete != nil, len(s.Holders.Suspects) > 0:
		return busy
	case slices.ContainsFunc(s.Holders.Holds, func(hold holders.Hold) bool { return hold.Mount.Device == m.Device }):
		return busy
	}
	return proof{}
}

// silence is how long a server must have answered nothing to count as hung.
func (s *situation) silence() time.Duration { return cmp.Or(s.Silence, deadline.Silence) }

// forceAfter is never less than a probe's time, however short the timeout, or a slow server would pass for a silent one.
func (s *situation) forceAfter() time.Duration { return max(s.ForceAfter, deadline.Probe) }

// proveEviction is the rule for an eviction, which never says busy. Each of its parts has to hold.
func (s *situation) proveEviction() proof {
	for _, part := range []func() proof{s.proveRefusalsMoot, s.proveEvictionPossible, s.proveNoLayerStranded} {
		if p := part(); !p.holds() {
			return p
		}
	}
	if !slices.ContainsFunc(s.Point.Mounts, s.holdersMatter) {
		return proof{}
	}
	for _, part := range []func() proof{s.proveLeavesIdle, s.proveNoHolder, s.proveScanComplete} {
		if p := part(); !p.holds() {
			return p
		}
	}
	return proof{}
}

// proveRefusalsMoot needs each mount whose unmount has failed to be one that may go while it is in use.
// A mounter's error stands, unless the mount is seen to be in use: then that is what it meant.
func (s *situation) proveRefusalsMoot() proof {
	for _, m := range s.refused() {
		switch refusal := s.Refusals[m.ID]; {
		case refusal.By == Kernel, s.Holders != nil && len(s.Holders.Holds) > 0:
			if taking := s.proveTakingBusy(m); !taking.holds() {
				return taking
			}
		case s.Holders == nil && s.mayAbandon(m):
			return proof{needs: s.scan()}
		default:
			return proof{mount: m, doubt: refusal.Err}
		}
	}
	return proof{}
}

func (s *situation) proveEvictionPossible() proof {
	switch {
	case s.OneLayer:
		return proof{doubt: errOneLayer}
	case !s.Evict:
		return proof{doubt: errEvictionOff}
	case s.Linked:
		return proof{doubt: errLinked}
	}
	return proof{doubt: s.Eviction}
}

// proveNoLayerStranded keeps an eviction from leaving a layer on the source that has to go from there too. The next
// pod would find it in place of its volume. If that layer cannot be unmounted either, the pod stays, as under stock.
func (s *situation) proveNoLayerStranded() proof {
	if s.Ephemeral || s.Covered {
		return proof{}
	}
	for _, lowest := range s.Point.Table.On(s.Point.Place) {
		stack := s.Point.Table.Stack(lowest)
		top := stack[len(stack)-1]
		if top == lowest || s.isRepeat(top) {
			continue
		}
		reach := s.world().Reach(top)
		copies := slices.Concat(reach.Copies, reach.Spared)
		i := slices.IndexFunc(copies, func(other mounttable.Located) bool { return other.Shows(top) && !s.isOurs(other) })
		if i < 0 {
			continue
		}
		if mustGo, needs := s.mayGoFromSource(top); needs.Op != "" {
			return proof{needs: needs}
		} else if mustGo {
			return proof{doubt: fmt.Errorf("that would leave %s over %s, where the next pod would find it in place of its volume; "+
				"if it does not belong there, unmount it there", top, report.Quote(copies[i].Point))}
		}
	}
	return proof{}
}

// holdersMatter is false for a mount that may go whoever holds it.
func (s *situation) holdersMatter(m *mounttable.Mount) bool {
	_, asked := s.healthOf(m)
	return !s.mayAbandon(m) && (!asked || !s.proveTakingBusy(m).holds())
}

// proveLeavesIdle gets the kernel's word on each leaf, since that knows of holders that no scan sees.
// A leaf that is busy becomes a refusal. One that cannot be asked about stays if data can hang on it.
func (s *situation) proveLeavesIdle() proof {
	var unasked []Target
	var unknown []*mounttable.Mount
	for _, m := range s.leaves() {
		if s.mayAbandon(m) || s.Uses[m.ID] == Idle || s.Refusals[m.ID].By == Kernel {
			continue
		}
		switch stalled := s.stalledOnTheWayTo(m); {
		case stalled == nil && s.Uses[m.ID] == NotAsked:
			unasked = append(unasked, Target{Mount: m})
		case stalled == nil:
			unknown = append(unknown, m)
		default:
			// No path leads through a dead mount, so what lies in one is hidden, and no leaf.
			if result, asked := s.healthOf(stalled); !asked {
				return proof{needs: s.probe(stalled, s.Left/3)}
			} else if !result.IsDead() {
				unknown = append(unknown, m)
			}
		}
	}
	if len(unasked) > 0 {
		return proof{needs: Step{Op: AskIfBusy, Targets: unasked}}
	}
	return s.proveDespite(errCouldNotAsk, slices.DeleteFunc(unknown, func(m *mounttable.Mount) bool { return !s.keepsData(m) }))
}

// proveNoHolder needs each mount that the scan finds held to be one that may go while it is in use.
func (s *situation) proveNoHolder() proof {
	if s.Holders == nil {
		return proof{needs: s.scan()}
	}
	for _, hold := range s.Holders.Holds {
		if s.servesOnlyOurs(hold) {
			continue
		}
		if s.keepsADisk(hold) {
			return proof{mount: hold.Mount.Mount, isBusy: true}
		}
		if taking := s.proveTakingBusy(hold.Mount.Mount); !taking.holds() {
			return taking
		}
	}
	if len(s.Holders.Suspects) == 0 {
		return proof{}
	}
	// A disk has the check of its release behind it. A server's mount has nothing but the scan.
	return s.proveDespite(s.suspicion(),
		slices.DeleteFunc(slices.Clone(s.Point.Mounts), func(m *mounttable.Mount) bool { return !m.HasServer() }))
}

// proveScanComplete lets an incomplete scan pass only where no data can hang on a holder that it missed.
func (s *situation) proveScanComplete() proof {
	if s.Holders.Incomplete == nil {
		return proof{}
	}
	return s.proveDespite(s.Holders.Incomplete, slices.DeleteFunc(slices.Clone(s.Point.Mounts), func(m *mounttable.Mount) bool {
		return !s.keepsData(m) && !s.Holders.Unfinished
	}))
}

// proveDespite needs each of the mounts, which may be in use for all that is known, to be one that may go even then.
func (s *situation) proveDespite(doubt error, mounts []*mounttable.Mount) proof {
	for _, m := range mounts {
		if taking := s.proveTakingBusy(m); taking.isBusy {
			return proof{mount: m, doubt: doubt}
		} else if !taking.holds() {
			return taking
		}
	}
	return proof{}
}

// servesOnlyOurs reports whether the holder is a loop device whose only mounts go with the eviction.
func (s *situation) servesOnlyOurs(hold holders.Hold) bool {
	return hold.Link == "" && len(s.Point.Table.Of(hold.Loop)) > 0 && !s.isMountedElsewhere(hold.Loop)
}
