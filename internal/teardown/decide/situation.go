package decide

import (
	"slices"

	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// situation is the input of one call of Next. The methods in this file are the small questions that the rules ask of it.
type situation struct {
	Policy
	Facts

	// tables and ours cache the results of knownTables and isOurs.
	tables *mounttable.Namespaces
	ours   map[int]bool
}

// top returns the layer that the path shows, from the table if that has been read.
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

// isLayer reports whether m is mounted on the caller's own path, where stock would unmount it too.
func (s *situation) isLayer(m *mounttable.Mount) bool {
	return !s.Covered && slices.Contains(s.Point.Layers, m)
}

// isRepeat reports whether m lies directly on another mount of the same directory, as after a second bind of one source.
func (s *situation) isRepeat(m *mounttable.Mount) bool {
	parent := s.Point.Table.Parent(m)
	return parent != nil && m.Point == parent.Point && m.Shows(parent)
}

// mayServeALayerAbove reports whether m is a layer that may be busy only because of one above it. A FUSE daemon or a loop
// device behind the upper layer can have its files in m.
func (s *situation) mayServeALayerAbove(m *mounttable.Mount) bool {
	// Compare what the layers show and not their IDs, since m may be a copy in another namespace.
	i := slices.IndexFunc(s.Point.Layers, m.Shows)
	return i >= 0 && slices.ContainsFunc(s.Point.Layers[i+1:], func(above *mounttable.Mount) bool {
		return above.Device != m.Device && (above.IsFUSE() || above.Type == "fuseblk" || above.IsLoop())
	})
}

// isCovered reports whether m is a layer that has another on top.
func (s *situation) isCovered(m *mounttable.Mount) bool {
	return m != s.Point.Top() && slices.Contains(s.Point.Layers, m)
}

// knownTables returns our own mount table, with those of the other namespaces if they have been read.
func (s *situation) knownTables() *mounttable.Namespaces {
	if s.tables == nil {
		s.tables = &mounttable.Namespaces{Tables: []*mounttable.Table{s.Point.Table}, Unseen: errNotRead}
		if s.Elsewhere != nil {
			s.tables.Tables, s.tables.Unseen = append(s.tables.Tables, s.Elsewhere.Tables...), s.Elsewhere.Unseen
		}
	}
	return s.tables
}

// isOurs reports whether m is one of the mounts to be removed: it is on our mount point, in any namespace and through any
// path, or it lies on or in a mount that is.
func (s *situation) isOurs(m mounttable.Located) bool {
	if s.ours == nil {
		s.ours = map[int]bool{}
		for _, table := range s.knownTables().Tables {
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

// hasOtherMount reports whether a file system has a mount, in any known table, that is not among those to be removed.
func (s *situation) hasOtherMount(device mounttable.Device) bool {
	return slices.ContainsFunc(s.knownTables().Tables, func(table *mounttable.Table) bool {
		return slices.ContainsFunc(table.Of(device), func(m *mounttable.Mount) bool { return !s.isOurs(mounttable.Located{Mount: m, Table: table}) })
	})
}

// isDisk reports whether removing m could be what frees a block device. That is not so for a bind of the file system that
// holds the mount point, which stays mounted in any case.
func (s *situation) isDisk(m *mounttable.Mount) bool {
	return m.MayHoldDisk() && m.Device != s.Point.Place.Device
}

// keepsADisk reports whether a holder would keep a disk in use after an eviction. The held mount's descendants count too,
// since an evicted mount can keep its children.
func (s *situation) keepsADisk(hold holders.Hold) bool {
	return slices.ContainsFunc(hold.Mount.Table.Subtrees(hold.Mount.Mount), s.isDisk)
}

// mayGoWhileBusy reports whether m may be taken from under any holder, whatever its health.
func (s *situation) mayGoWhileBusy(m *mounttable.Mount) bool {
	return s.Ephemeral && !s.isDisk(m) || s.SubPath && !s.mayLoseData(m)
}

// mayLoseData reports whether data could be lost if m is taken from under a holder.
func (s *situation) mayLoseData(m *mounttable.Mount) bool { return s.isDisk(m) || m.HasServer() }

// mayEvictWithoutProof reports whether an eviction is possible, and all the mounts may go while they are busy.
func (s *situation) mayEvictWithoutProof() bool {
	return s.Evict && s.Eviction == nil && !slices.ContainsFunc(s.Point.Mounts, func(m *mounttable.Mount) bool { return !s.mayGoWhileBusy(m) })
}

// needsEveryHolder reports whether the scan must go on after the first holder. It must where a holder of one mount may be
// harmless, and so says nothing about the other mounts.
func (s *situation) needsEveryHolder() bool {
	mounts := s.Point.Mounts
	severalFileSystems := slices.ContainsFunc(mounts, func(m *mounttable.Mount) bool { return m.Device != mounts[0].Device })
	return s.Ephemeral || severalFileSystems && slices.ContainsFunc(mounts, (*mounttable.Mount).HasServer)
}

func (s *situation) healthOf(m *mounttable.Mount) (result health.Result, asked bool) {
	result, asked = s.Health[m.Content()]
	return result, asked
}

// blockerOnPathTo returns a FUSE or network mount that the path to m leads through, and that is not known to answer. Any
// call on m's path could then hang or fail.
func (s *situation) blockerOnPathTo(m *mounttable.Mount) *mounttable.Mount {
	for _, passed := range slices.Backward(s.Point.PassedThrough(m)) {
		if result, _ := s.healthOf(passed); passed.HasServer() && (result.Health != report.Healthy || result.Stalls()) {
			return passed
		}
	}
	return nil
}

// isRefused reports whether an unmount of m has failed, or could not be tried.
func (s *situation) isRefused(m *mounttable.Mount) bool { return s.Refusals[m.ID].By != 0 }

// refused returns the mounts whose failed unmount suggests that they are in use themselves. It leaves out a mount that has
// children, which explain the failure. It also leaves out a repeated layer that may be busy only in its copy on another
// path, since an unmount from beneath will settle that.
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

// hasChildren reports whether something is mounted inside m. A layer on top of it does not count.
func (s *situation) hasChildren(m *mounttable.Mount) bool {
	return slices.ContainsFunc(s.Point.Table.Children(m), func(child *mounttable.Mount) bool { return child.Point != m.Point })
}

// mayReachOthers reports whether m is a repeated top layer that may have a copy on another path, in a stack that can be
// unmounted from beneath instead.
func (s *situation) mayReachOthers(m *mounttable.Mount) bool {
	if m != s.Point.Top() || !s.canUnmountFromBeneath() || !s.isRepeat(m) {
		return false
	}
	reach := s.knownTables().Reach(m)
	return !reach.Sure || slices.ContainsFunc(reach.Copies, func(other mounttable.Located) bool { return !s.isOurs(other) })
}
