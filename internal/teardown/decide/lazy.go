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

// proof answers whether a lazy removal is safe. The kernel does not check such a removal for users, so we have to.
// The zero value means yes. Otherwise needs, isBusy or doubt says why not.
type proof struct {
	// needs is a step that has to learn something before the question can be answered.
	needs Step
	// mount is the mount that stands in the way, if the reason is one mount.
	mount *mounttable.Mount
	// isBusy says that mount is known to be in use.
	isBusy bool
	// doubt is any other reason against the removal.
	doubt error
}

func (p proof) holds() bool { return p.needs.Op == "" && !p.isBusy && p.doubt == nil }

// proveBusyMountMayGo decides whether a mount may be taken although it is in use. Apart from the mounts that always may,
// only a FUSE or network mount can, in three cases. Its server is dead. Or its server is silent, and the caller forces the
// removal or the mount is a subPath. Or its server is hung, and a complete scan finds no holder. A long silence by itself
// is never enough.
func (s *situation) proveBusyMountMayGo(m *mounttable.Mount) proof {
	busy := proof{mount: m, isBusy: true}
	result, asked := s.healthOf(m)
	switch {
	case s.mayGoWhileBusy(m):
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
	case result.Silent < s.hungAfter():
		return busy
	// The server is hung. What keeps the mount busy may be no holder, but a blocked statfs, as for the kubelet's metrics.
	case s.Holders == nil:
		return proof{needs: s.scanForHolders()}
	case s.Holders.Incomplete != nil, len(s.Holders.Suspects) > 0:
		return busy
	case slices.ContainsFunc(s.Holders.Holds, func(hold holders.Hold) bool { return hold.Mount.Device == m.Device }):
		return busy
	}
	return proof{}
}

// hungAfter is how long a server must have answered nothing to count as hung.
func (s *situation) hungAfter() time.Duration { return cmp.Or(s.Silence, deadline.Silence) }

// forceAfter is how long a server must be silent before a forced removal takes its mount. It is at least a probe's time,
// however short the caller's timeout, or a slow server would pass for a silent one.
func (s *situation) forceAfter() time.Duration { return max(s.ForceAfter, deadline.Probe) }

// proveEviction decides whether the mount point may be evicted with all its mounts.
func (s *situation) proveEviction() proof {
	return proveAll(s.proveRefusedMountsMayGo, s.proveEvictionPossible, s.proveNoLayerStranded, s.proveUnused)
}

// proveUnused shows that nobody uses the mounts that could suffer from an eviction. It asks both the kernel and a scan
// of all processes, since each knows of users that the other misses.
func (s *situation) proveUnused() proof {
	if !slices.ContainsFunc(s.Point.Mounts, s.holdersMatter) {
		return proof{}
	}
	return proveAll(s.proveLeavesIdle, s.proveNoHolder, s.proveScanComplete)
}

// proveAll returns the first part that does not hold, and does not try those after it.
func proveAll(parts ...func() proof) proof {
	for _, part := range parts {
		if p := part(); !p.holds() {
			return p
		}
	}
	return proof{}
}

// proveRefusedMountsMayGo requires each mount whose unmount has failed to be one that may go while it is in use. An error
// from the caller's mounter does not say why it failed. It counts as busy if the scan finds a holder, and otherwise
// forbids the eviction.
func (s *situation) proveRefusedMountsMayGo() proof {
	for _, m := range s.refused() {
		switch refusal := s.Refusals[m.ID]; {
		case refusal.By == Kernel, s.Holders != nil && len(s.Holders.Holds) > 0:
			if taking := s.proveBusyMountMayGo(m); !taking.holds() {
				return taking
			}
		case s.Holders == nil && s.mayGoWhileBusy(m):
			return proof{needs: s.scanForHolders()}
		default:
			return proof{mount: m, doubt: refusal.Err}
		}
	}
	return proof{}
}

// proveEvictionPossible requires that the caller allows an eviction, and that none has failed already.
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

// proveNoLayerStranded forbids an eviction that would leave a layer on the bind's source which has to go from there too.
// An eviction does not propagate, so the next pod would find that layer in place of its volume. If the layer cannot be
// unmounted either, the pod stays, as it does under stock.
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
		reach := s.knownTables().Reach(top)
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

// holdersMatter reports whether m has to stay if somebody holds it, as far as is known yet.
func (s *situation) holdersMatter(m *mounttable.Mount) bool {
	_, asked := s.healthOf(m)
	return !s.mayGoWhileBusy(m) && (!asked || !s.proveBusyMountMayGo(m).holds())
}

// proveLeavesIdle asks the kernel whether each leaf is in use, since it knows of users that no scan sees. A leaf that is
// busy comes back as a refusal. One that cannot be asked about counts as in use if it could lose data.
func (s *situation) proveLeavesIdle() proof {
	var unasked []Target
	var unknown []*mounttable.Mount
	for _, m := range s.leaves() {
		if s.mayGoWhileBusy(m) || s.Uses[m.ID] == Idle || s.Refusals[m.ID].By == Kernel {
			continue
		}
		switch blocker := s.blockerOnPathTo(m); {
		case blocker == nil && s.Uses[m.ID] == NotAsked:
			unasked = append(unasked, Target{Mount: m})
		case blocker == nil:
			unknown = append(unknown, m)
		default:
			// The path to this leaf leads through a server that may not answer. If that is dead, the leaf is as good as
			// hidden, and is left to the scan.
			if result, asked := s.healthOf(blocker); !asked {
				return proof{needs: s.probe(blocker, s.Left/3)}
			} else if !result.IsDead() {
				unknown = append(unknown, m)
			}
		}
	}
	if len(unasked) > 0 {
		return proof{needs: Step{Op: AskIfBusy, Targets: unasked}}
	}
	return s.proveMayGoDespite(errCouldNotAsk, slices.DeleteFunc(unknown, func(m *mounttable.Mount) bool { return !s.mayLoseData(m) }))
}

// proveNoHolder requires each mount for which the scan finds a holder to be one that may go while it is in use.
func (s *situation) proveNoHolder() proof {
	if s.Holders == nil {
		return proof{needs: s.scanForHolders()}
	}
	for _, hold := range s.Holders.Holds {
		if s.isLoopThatGoesToo(hold) {
			continue
		}
		if s.keepsADisk(hold) {
			return proof{mount: hold.Mount.Mount, isBusy: true}
		}
		if taking := s.proveBusyMountMayGo(hold.Mount.Mount); !taking.holds() {
			return taking
		}
	}
	if len(s.Holders.Suspects) == 0 {
		return proof{}
	}
	// A suspect is a process that may hold a mount, though the scan cannot tell which. A disk that it holds is found
	// later, when the kernel does not release the device. A server's mount has no such second check.
	return s.proveMayGoDespite(s.suspectsError(),
		slices.DeleteFunc(slices.Clone(s.Point.Mounts), func(m *mounttable.Mount) bool { return !m.HasServer() }))
}

// proveScanComplete supposes that an incomplete scan has missed a holder. If the scan only could not see some processes,
// that matters for the mounts that could lose data. If it did not finish, it matters for all.
func (s *situation) proveScanComplete() proof {
	if s.Holders.Incomplete == nil {
		return proof{}
	}
	return s.proveMayGoDespite(s.Holders.Incomplete, slices.DeleteFunc(slices.Clone(s.Point.Mounts), func(m *mounttable.Mount) bool {
		return !s.mayLoseData(m) && !s.Holders.Unfinished
	}))
}

// proveMayGoDespite takes mounts that may be in use, for the reason in doubt, and requires each to be one that may go even
// then.
func (s *situation) proveMayGoDespite(doubt error, mounts []*mounttable.Mount) proof {
	for _, m := range mounts {
		if taking := s.proveBusyMountMayGo(m); taking.isBusy {
			return proof{mount: m, doubt: doubt}
		} else if !taking.holds() {
			return taking
		}
	}
	return proof{}
}

// isLoopThatGoesToo reports whether the holder is a loop device whose only mounts are among those to be evicted.
func (s *situation) isLoopThatGoesToo(hold holders.Hold) bool {
	return hold.Link == "" && len(s.Point.Table.Of(hold.Loop)) > 0 && !s.hasOtherMount(hold.Loop)
}
