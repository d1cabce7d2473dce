package decide

import (
	"slices"

	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// situation is one call of Next. Its methods here are the words in which the rules are written.
type situation struct {
	Policy
	Facts

	// These are worked out at their first use.
	tables *mounttable.World
	ours   map[int]bool
}

func (s *situation) top() *mounttable.Mount {
	if s.Point != nil && s.Point.Top() != nil {
		return s.Point.Top()
	}
	return s.Top
}

func (s *situation) leaves() []*mounttable.Mount {
	if s.OneLayer {
		return []*mounttable.Mount{s.Point.Top()}
	}
	return s.Point.Leaves()
}

// isLayer reports whether m is on the caller's own path, where stock would unmount it.
func (s *situation) isLayer(m *mounttable.Mount) bool {
	return !s.Covered && slices.Contains(s.Point.Layers, m)
}

// isRepeat reports whether m lies on a mount of the same directory.
func (s *situation) isRepeat(m *mounttable.Mount) bool {
	parent := s.Point.Table.Parent(m)
	return parent != nil && m.Point == parent.Point && m.Shows(parent)
}

// mayServeALayerAbove reports whether m is a layer that may be busy only because a daemon or an image above it lives on its files.
func (s *situation) mayServeALayerAbove(m *mounttable.Mount) bool {
	// m may be the copy in another namespace.
	i := slices.IndexFunc(s.Point.Layers, m.Shows)
	return i >= 0 && slices.ContainsFunc(s.Point.Layers[i+1:], func(above *mounttable.Mount) bool {
		return above.Device != m.Device && (above.IsFUSE() || above.Type == "fuseblk" || above.IsLoop())
	})
}

// isCovered reports whether m is a layer that has another on top.
func (s *situation) isCovered(m *mounttable.Mount) bool {
	return m != s.Point.Top() && slices.Contains(s.Point.Layers, m)
}

func (s *situation) world() *mounttable.World {
	if s.tables == nil {
		s.tables = &mounttable.World{Tables: []*mounttable.Table{s.Point.Table}, Unseen: errNotRead}
		if s.Elsewhere != nil {
			s.tables.Tables, s.tables.Unseen = append(s.tables.Tables, s.Elsewhere.Tables...), s.Elsewhere.Unseen
		}
	}
	return s.tables
}

// isOurs reports whether a mount is on the mount point, in any namespace and through any path, or descends from one that is.
func (s *situation) isOurs(m mounttable.Located) bool {
	if s.ours == nil {
		s.ours = map[int]bool{}
		for _, table := range s.world().Tables {
			for _, own := range table.Subtrees(table.On(s.Point.Place)...) {
				// Another table may be older than ours, and the ID somebody else's by now.
				if table == s.Point.Table || s.Point.Table.ByID(own.ID) == nil {
					s.ours[own.ID] = true
				}
			}
		}
	}
	return s.ours[m.ID]
}

func (s *situation) isMountedElsewhere(device mounttable.Device) bool {
	return slices.ContainsFunc(s.world().Tables, func(table *mounttable.Table) bool {
		return slices.ContainsFunc(table.Of(device), func(m *mounttable.Mount) bool { return !s.isOurs(mounttable.Located{Mount: m, Table: table}) })
	})
}

// isDisk is false for a bind of the file system that holds the mount point: that disk stays in any case.
func (s *situation) isDisk(m *mounttable.Mount) bool {
	return m.MayHoldDisk() && m.Device != s.Point.Place.Device
}

// keepsADisk counts the held mount's descendants too, since an evicted mount can keep its children.
func (s *situation) keepsADisk(hold holders.Hold) bool {
	return slices.ContainsFunc(hold.Mount.Table.Subtrees(hold.Mount.Mount), s.isDisk)
}

// mayAbandon reports whether m may go from under any holder, whatever its health.
func (s *situation) mayAbandon(m *mounttable.Mount) bool {
	return s.Ephemeral && !s.isDisk(m) || s.SubPath && !s.keepsData(m)
}

// keepsData reports whether something can be lost if m goes from under a holder.
func (s *situation) keepsData(m *mounttable.Mount) bool { return s.isDisk(m) || m.HasServer() }

// mayAbandonAll reports whether the mount point can be evicted without any proof.
func (s *situation) mayAbandonAll() bool {
	return s.Evict && s.Eviction == nil && !slices.ContainsFunc(s.Point.Mounts, func(m *mounttable.Mount) bool { return !s.mayAbandon(m) })
}

// needsEveryHolder reports whether one holder could be harmless, and so say nothing about the others.
func (s *situation) needsEveryHolder() bool {
	mounts := s.Point.Mounts
	return s.Ephemeral || slices.ContainsFunc(mounts, (*mounttable.Mount).HasServer) &&
		slices.ContainsFunc(mounts, func(m *mounttable.Mount) bool { return m.Device != mounts[0].Device })
}

func (s *situation) healthOf(m *mounttable.Mount) (result health.Result, asked bool) {
	result, asked = s.Health[m.Content()]
	return result, asked
}

// stalledOnTheWayTo returns a server's mount that the path to m leads through, and that is not known to answer.
func (s *situation) stalledOnTheWayTo(m *mounttable.Mount) *mounttable.Mount {
	for _, passed := range slices.Backward(s.Point.PassedThrough(m)) {
		if result, _ := s.healthOf(passed); passed.HasServer() && (result.Health != report.Healthy || result.Stalls()) {
			return passed
		}
	}
	return nil
}

func (s *situation) isRefused(m *mounttable.Mount) bool { return s.Refusals[m.ID].By != 0 }

// refused returns the mounts whose refusal is about themselves. It leaves out one that has children, and a repeated
// layer that may be busy only in its copy on another path, if an unmount from beneath will tell.
func (s *situation) refused() []*mounttable.Mount {
	var found []*mounttable.Mount
	for _, m := range s.Point.Mounts {
		by := s.Refusals[m.ID].By
		if by != Kernel && by != Mounter {
			continue
		}
		if s.OneLayer || !s.hasChildren(m) && (by == Mounter || !s.mayReachOthers(m)) {
			found = append(found, m)
		}
	}
	return found
}

// mayRetry reports whether an unmount has failed that could succeed a little later.
func (s *situation) mayRetry() bool {
	return slices.ContainsFunc(s.Point.Mounts, func(m *mounttable.Mount) bool { return s.isRefused(m) && !s.hasChildren(m) })
}

// hasChildren does not count a layer on top.
func (s *situation) hasChildren(m *mounttable.Mount) bool {
	return slices.ContainsFunc(s.Point.Table.Children(m), func(child *mounttable.Mount) bool { return child.Point != m.Point })
}

func (s *situation) mayReachOthers(m *mounttable.Mount) bool {
	if m != s.Point.Top() || !s.canUnmountFromBeneath() || !s.isRepeat(m) {
		return false
	}
	reach := s.world().Reach(m)
	return !reach.Sure || slices.ContainsFunc(reach.Copies, func(other mounttable.Located) bool { return !s.isOurs(other) })
}
