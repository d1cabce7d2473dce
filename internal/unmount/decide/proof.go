package decide

import (
	"fmt"
	"slices"
	"time"

	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/health"
	"github.com/unstick/unstick/internal/holders"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// Silence is how long a server must have answered nothing before its mount is taken from under any holder.
const Silence = 20 * time.Second

// verdict is what is known about the reach of a plain unmount.
type verdict int

const (
	// undecided means that the other namespaces have to be read first.
	undecided verdict = iota
	harmless
	presumedHarmless
	harmful
)

// judgeUnmount is the rule for a plain unmount: its reach holds only copies of this path, and repeated layers.
// Where peers may be out of sight, the layer is the lowest, or shows the same directory as the one beneath it,
// or its parent's origin is in sight. For a harmful one it also says why.
func (s *situation) judgeUnmount(m *mounttable.Mount) (*mounttable.Reach, verdict, error) {
	if s.OneLayer {
		return nil, harmless, nil
	}
	reach, parent := s.world().Reach(m), s.Point.Table.Parent(m)
	isRepeat := m.Point == parent.Point && m.Shows(parent)
	for _, other := range reach.Copies {
		if !s.isOurs(other) && (!isRepeat || !other.Repeats()) {
			return &reach, harmful, fmt.Errorf("unmounting %s would also take %s off %s", report.Quote(m.Point), other, report.Quote(other.Point))
		}
	}
	switch {
	case reach.Sure, m == s.Point.Layers[0]:
		return &reach, harmless, nil
	case s.Elsewhere == nil:
		return &reach, undecided, nil
	// A different mount among our own copies shows that the peers out of sight have it too.
	case isRepeat && !slices.ContainsFunc(reach.Copies, func(other mounttable.Located) bool { return !other.Shows(m) }):
		return &reach, harmless, nil
	case s.hasOriginsInSight(m):
		return &reach, presumedHarmless, nil
	}
	return &reach, harmful, fmt.Errorf("unmounting %s could also unmount a path that this process cannot see", report.Quote(m.Point))
}

// hasOriginsInSight reports whether the table has, for each mount that m lies on, the mount that its peer group began
// with: one of the whole file system. Such a mount on our own path cannot be told from a bind of one that is out of
// sight, and counts as its own origin. The volume's own tmpfs does not, since an eviction is the smaller risk there.
func (s *situation) hasOriginsInSight(m *mounttable.Mount) bool {
	table, lowest := s.Point.Table, s.Point.Layers[0]
	for range s.Point.Mounts {
		if m == lowest {
			return true
		}
		m = table.Parent(m)
		mayBeItsOwn := m != lowest || s.isDisk(m) || m.HasServer()
		if !slices.ContainsFunc(table.Of(m.Device), func(peer *mounttable.Mount) bool {
			return peer.Root == "/" && peer.PeerGroup() == m.PeerGroup() && (mayBeItsOwn || !s.isOurs(mounttable.Located{Mount: peer, Table: table}))
		}) {
			return false
		}
	}
	return false
}

// proof is the case for a lazy removal. It holds, or needs a step that learns something, or has an obstacle.
type proof struct {
	needs Step
	// mount is what stands in the way, and isBusy says that it is known to be in use. Otherwise doubt is the reason.
	mount  *mounttable.Mount
	isBusy bool
	doubt  error
}

func (p proof) holds() bool { return p.needs.Op == "" && !p.isBusy && p.doubt == nil }

// proveTakingBusy is the rule for taking a mount from under its users. In an emptyDir, whatever is no disk may go.
// Otherwise only a server's mount may: it is dead, or it does not answer and a complete scan finds no holder,
// or it has long answered nothing. A blocked statfs, such as the kubelet's metrics, keeps a mount busy and is no holder.
// A blocked call that writes is one.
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
	case result.Health == report.Dead, result.Silent >= Silence:
		return proof{}
	case result.Health != report.Hung, result.Unanswered < deadline.Probe:
		return busy
	case s.Holders == nil:
		return proof{needs: s.scan()}
	case s.Holders.Incomplete != nil, len(s.Holders.Writers) > 0:
		return busy
	case slices.ContainsFunc(s.Holders.Holds, func(hold holders.Hold) bool { return hold.Mount.Device == m.Device }):
		return busy
	}
	return proof{}
}

// proveEviction is the rule for an eviction, which never says busy. Each mount that is known to be in use must pass
// proveTakingBusy. So must a server's mount, if the scan for holders is not complete; a disk then stays.
func (s *situation) proveEviction() proof {
	for _, m := range s.refused() {
		if taking := s.proveDespiteRefusal(m); !taking.holds() {
			return taking
		}
	}
	switch {
	case s.OneLayer:
		return proof{doubt: errOneLayer}
	case !s.Evict:
		return proof{doubt: errEvictionOff}
	case s.Eviction != nil:
		return proof{doubt: s.Eviction}
	case !slices.ContainsFunc(s.Point.Mounts, s.holdersMatter):
		return proof{}
	case len(s.unasked()) > 0:
		return proof{needs: Step{Op: AskIfBusy, Targets: s.unasked()}}
	case s.Holders == nil:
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
	if s.Holders.Incomplete == nil {
		return proof{}
	}
	for _, m := range s.Point.Mounts {
		// Nothing is lost with a mount that has neither a disk nor a server of its own.
		if !s.isDisk(m) && !m.HasServer() && !s.Holders.Unfinished {
			continue
		}
		if taking := s.proveTakingBusy(m); taking.isBusy {
			return proof{mount: m, doubt: s.Holders.Incomplete}
		} else if !taking.holds() {
			return taking
		}
	}
	return proof{}
}

// proveDespiteRefusal lets a mounter's error stand, unless the mount is seen to be in use: then that is what it meant.
func (s *situation) proveDespiteRefusal(m *mounttable.Mount) proof {
	switch refusal := s.Refusals[m.ID]; {
	case refusal.By == Kernel, s.Holders != nil && len(s.Holders.Holds) > 0:
		return s.proveTakingBusy(m)
	case s.Holders == nil && s.mayAbandon(m):
		return proof{needs: s.scan()}
	default:
		return proof{mount: m, doubt: refusal.Err}
	}
}

// holdersMatter is false for a mount that may go whoever holds it.
func (s *situation) holdersMatter(m *mounttable.Mount) bool {
	_, asked := s.healthOf(m)
	return !s.mayAbandon(m) && (!asked || !s.proveTakingBusy(m).holds())
}

// servesOnlyOurs reports whether the holder is a loop device whose only mounts go with the eviction.
func (s *situation) servesOnlyOurs(hold holders.Hold) bool {
	return hold.Link == "" && len(s.Point.Table.Of(hold.Loop)) > 0 && !s.isMountedElsewhere(hold.Loop)
}

// provesAbort is the rule for an abort: the server has answered nothing for the whole of the caller's timeout.
func (s *situation) provesAbort(result health.Result) bool { return result.Silent >= s.abortAfter() }

// abortAfter is never less than a probe's time, however short the timeout: an abort is too grave for a guess.
func (s *situation) abortAfter() time.Duration { return max(s.ForceAfter, deadline.Probe) }
