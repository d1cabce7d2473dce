package decide

import (
	"fmt"
	"slices"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// verdict is what is known about the reach of a plain unmount.
type verdict int

const (
	// undecided means that something has to be learned first.
	undecided verdict = iota
	harmless
	presumedHarmless
	harmful
)

// judgement is a verdict, with the step that an undecided one needs and the reason for a harmful one.
type judgement struct {
	verdict
	reach *mounttable.Reach
	needs Step
	harm  error
}

// judgeUnmount is the rule for a plain unmount: its reach holds only copies of this path, and layers that may go.
func (s *situation) judgeUnmount(m *mounttable.Mount) judgement {
	if s.OneLayer {
		return judgement{verdict: harmless}
	}
	reach := s.world().Reach(m)
	j := s.judgeCopies(m, reach)
	if j.verdict == harmful && s.isLayer(m) && s.takesOnlyItsOwnCopies(m, reach) {
		switch mayGo, needs := s.mayGoFromSource(m); {
		case mayGo:
			j = judgement{verdict: harmless}
		case needs.Op != "":
			j = judgement{needs: needs}
		}
	}
	j.reach = &reach
	return j
}

// judgeCopies accepts a reach that changes nothing that any other path shows.
func (s *situation) judgeCopies(m *mounttable.Mount, reach mounttable.Reach) judgement {
	for _, other := range reach.Copies {
		if !s.isOurs(other) && (!s.isRepeat(m) || !other.Repeats()) {
			return judgement{verdict: harmful, harm: fmt.Errorf("unmounting %s would also take %s off %s", report.Quote(m.Point), other, report.Quote(other.Point))}
		}
	}
	switch {
	case reach.Sure, m == s.Point.Layers[0]:
		return judgement{verdict: harmless}
	case s.Elsewhere == nil:
		return judgement{needs: Step{Op: ReadWorld}}
	// If this unmount would take another directory's mount here, it may do so in namespaces that we cannot read.
	case s.isLayer(m) && s.isRepeat(m) && !slices.ContainsFunc(reach.Copies, func(other mounttable.Located) bool { return !other.Shows(m) }):
		return judgement{verdict: harmless}
	case m.Point != s.Point.Table.Parent(m).Point && s.hasOriginsInSight(m):
		return judgement{verdict: presumedHarmless}
	}
	return judgement{verdict: harmful, harm: fmt.Errorf("unmounting %s could also unmount a path that this process cannot see", report.Quote(m.Point))}
}

// takesOnlyItsOwnCopies is false if another path has some other mount where this one has m.
func (s *situation) takesOnlyItsOwnCopies(m *mounttable.Mount, reach mounttable.Reach) bool {
	return !slices.ContainsFunc(reach.Copies, func(other mounttable.Located) bool { return !other.Shows(m) && !s.isOurs(other) })
}

// scratchTypes keep nothing for good, so a pod that found one in place of its volume would lose what it wrote.
var scratchTypes = []string{"overlay", "ramfs", "tmpfs"}

// mayGoFromSource is the rule for a layer over the pod's bind, whose copy lies on the bind's source. No table says
// who made it. Where the next pod would suffer from it, it goes from the source too, as under stock.
// Any other may be the volume itself, or the host's, and stays there.
func (s *situation) mayGoFromSource(m *mounttable.Mount) (mayGo bool, needs Step) {
	if s.Ephemeral {
		return false, Step{}
	}
	layers := s.Point.Layers
	if !slices.Contains(layers, m) {
		layers = s.Point.Table.Stack(m) // it is hidden
	}
	beneath := layers[:slices.Index(layers, m)]
	if slices.Contains(scratchTypes, m.Type) && slices.ContainsFunc(beneath, isRealStorage) {
		return true, Step{}
	}
	if isRealStorage(m) {
		if result, asked := s.healthOf(m); !asked {
			return false, s.probe(m, s.Left/3)
		} else if result.IsDead() {
			return true, Step{}
		}
	}
	i := slices.IndexFunc(beneath, func(volume *mounttable.Mount) bool {
		return m.Type != volume.Type && slices.ContainsFunc(s.Point.Table.Of(volume.Device), isStaged)
	})
	if i < 0 {
		return false, Step{}
	}
	volume := beneath[i]
	result, asked := s.healthOf(volume)
	if !asked {
		return false, s.probe(volume, s.Left/3)
	}
	// A driver mounts over a volume that is dead or hung in order to replace it.
	return !result.IsDead() && result.Health != report.Hung, Step{}
}

func isRealStorage(m *mounttable.Mount) bool {
	return m.HasServer() || m.MayHoldDisk() && m.Type != "overlay"
}

func isStaged(m *mounttable.Mount) bool { return layout.IsStagedAt(m.Point) }

// hasOriginsInSight reports whether the table has, for each mount that m lies on, the mount that its peer group began with.
func (s *situation) hasOriginsInSight(m *mounttable.Mount) bool {
	table := s.Point.Table
	for range s.Point.Mounts {
		if m == s.Point.Layers[0] {
			return true
		}
		m = table.Parent(m)
		if !slices.ContainsFunc(table.Of(m.Device), func(peer *mounttable.Mount) bool { return peer.PeerGroup() == m.PeerGroup() && s.isOrigin(peer) }) {
			return false
		}
	}
	return false
}

// isOrigin picks out a mount of a whole file system. On our own path that looks just like a bind of one that is out of
// sight, so it only counts where it is known to have been mounted first. A staged tmpfs is safer to evict.
func (s *situation) isOrigin(m *mounttable.Mount) bool {
	isOurs := s.isOurs(mounttable.Located{Mount: m, Table: s.Point.Table})
	return m.Root == "/" && (!isOurs || s.MadeHere[m.ID] || isStaged(m) && isRealStorage(m))
}
