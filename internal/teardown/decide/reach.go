package decide

import (
	"fmt"
	"slices"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// verdict says whether a plain unmount would harm another path. The kernel propagates an unmount to the peers of the
// mount's parent, and the copies that it takes there are the unmount's reach.
type verdict int

const (
	// undecided means that something has to be learned first.
	undecided verdict = iota
	harmless
	// presumedHarmless means that no known copy is harmed, and that a copy in an unreadable namespace is unlikely.
	presumedHarmless
	// harmful means that another path would lose a mount, or might.
	harmful
)

// judgement is a verdict, with the step that an undecided one needs and the reason for a harmful one.
type judgement struct {
	verdict
	reach *mounttable.Reach
	needs Step
	harm  error
}

// judgeUnmount allows a plain unmount if it takes only our own mounts, repeated layers, and layers that may go from their
// source.
func (s *situation) judgeUnmount(m *mounttable.Mount) judgement {
	if s.OneLayer {
		return judgement{verdict: harmless}
	}
	reach := s.knownTables().Reach(m)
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

// judgeCopies allows an unmount only if every other path goes on showing what it shows now.
func (s *situation) judgeCopies(m *mounttable.Mount, reach mounttable.Reach) judgement {
	for _, other := range reach.Copies {
		// Removing a repeated layer from another path does not change what that path shows.
		if !s.isOurs(other) && (!s.isRepeat(m) || !other.Repeats()) {
			return judgement{verdict: harmful, harm: fmt.Errorf("unmounting %s would also take %s off %s", report.Quote(m.Point), other, report.Quote(other.Point))}
		}
	}
	// No known copy is harmed. The rest is about copies in namespaces that we cannot read. The lowest layer has none
	// but on our own directory entry.
	takesAnotherDirectory := slices.ContainsFunc(reach.Copies, func(other mounttable.Located) bool { return !other.Shows(m) })
	switch {
	case reach.Sure, m == s.Point.Layers[0]:
		return judgement{verdict: harmless}
	case s.Elsewhere == nil:
		return judgement{needs: Step{Op: ReadOtherTables}}
	// A repeated layer's copies are repeats too, as a rule. But if this unmount would take another directory's mount here,
	// it may do so in namespaces that we cannot read.
	case s.isLayer(m) && s.isRepeat(m) && !takesAnotherDirectory:
		return judgement{verdict: harmless}
	case m.Point != s.Point.Table.Parent(m).Point && s.hasOriginsInSight(m):
		return judgement{verdict: presumedHarmless}
	}
	return judgement{verdict: harmful, harm: fmt.Errorf("unmounting %s could also unmount a path that this process cannot see", report.Quote(m.Point))}
}

// takesOnlyItsOwnCopies reports whether all that the unmount takes from other paths shows the same directory as m.
func (s *situation) takesOnlyItsOwnCopies(m *mounttable.Mount, reach mounttable.Reach) bool {
	return !slices.ContainsFunc(reach.Copies, func(other mounttable.Located) bool { return !other.Shows(m) && !s.isOurs(other) })
}

// scratchTypes are the file systems whose files do not last. A pod that found one in place of its volume would lose what
// it wrote.
var scratchTypes = []string{"overlay", "ramfs", "tmpfs"}

// mayGoFromSource decides about a layer over the pod's bind, whose copy lies on the bind's source. No table says whether
// the pod or the host made it. If the next pod would suffer from it, it goes from the source too, as under stock. Any
// other layer may be the volume itself, or the host's, and stays on the source.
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
	// What is left is another kind of file system over a staged volume.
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
	// If the volume is dead or hung, the layer may be the driver's replacement for it, and has to stay.
	return !result.IsDead() && result.Health != report.Hung, Step{}
}

func isRealStorage(m *mounttable.Mount) bool {
	return m.HasServer() || m.MayHoldDisk() && m.Type != "overlay"
}

func isStaged(m *mounttable.Mount) bool { return layout.IsStagedAt(m.Point) }

// hasOriginsInSight reports whether our table has the origin of each mount that m lies in, down to the lowest layer. An
// origin is the mount with which a peer group began. With it in sight, we can see what the unmount does to the source.
func (s *situation) hasOriginsInSight(m *mounttable.Mount) bool {
	table := s.Point.Table
	// Each round goes up one parent, so this bounds the walk even in a table that has a cycle.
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

// isOrigin reports whether m counts as the first mount of its file system. It has to show the whole file system. On our
// own mount point that is not enough, since a bind of an origin in another namespace looks the same. There it counts only
// if this process mounted it, or if it is a disk or a share on a staging path. A staged tmpfs is safer to evict.
func (s *situation) isOrigin(m *mounttable.Mount) bool {
	isOurs := s.isOurs(mounttable.Located{Mount: m, Table: s.Point.Table})
	return m.Root == "/" && (!isOurs || s.MadeHere[m.ID] || isStaged(m) && isRealStorage(m))
}
