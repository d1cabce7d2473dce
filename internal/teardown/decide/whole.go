package decide

import (
	"fmt"
	"slices"

	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Stock stops at a mount that has others inside it. These rules say where we stop too, before anything is taken apart.

// leaveLinkedTreeWhole stops at a mount with children that was reached through a symlink. A link can lead anywhere, such
// as to a directory with other volumes in it.
func (s *situation) leaveLinkedTreeWhole() Step {
	if i := slices.IndexFunc(s.Point.Layers, s.hasChildren); s.Linked && i >= 0 {
		return fail(s.busyWithChildren(s.Point.Layers[i]))
	}
	return Step{}
}

// leaveHeldDiskWhole stops at a tree of mounts with a disk that a process holds. The disk would stay anyway, so nothing is
// gained by taking the other mounts away from that process.
func (s *situation) leaveHeldDiskWhole() Step {
	if s.OneLayer || s.Removed > 0 || s.Point.Top() == nil {
		return Step{}
	}
	tree := s.Point.Table.Subtrees(s.Point.Layers[0])
	if len(tree) == 1 || !slices.ContainsFunc(tree, s.isDisk) {
		return Step{}
	}
	if s.Holders == nil {
		return s.scanForHolders()
	}
	held := slices.DeleteFunc(slices.Clone(s.Holders.Holds), func(hold holders.Hold) bool {
		// Stock may still clear a stack that has no children. A holder of another namespace's private copy does not stop it,
		// and neither does one that ends when a layer above is unmounted.
		inOtherNamespace := s.Point.Table.ByID(hold.Mount.ID) == nil
		stockMayFinish := len(tree) == len(s.Point.Layers) && (inOtherNamespace || s.mayServeALayerAbove(hold.Mount.Mount))
		isNoProcess := hold.Link == ""
		return isNoProcess || stockMayFinish || !s.keepsADisk(hold)
	})
	switch {
	case len(held) == 0:
		return Step{}
	case s.mayWaitUpTo(busyRetry):
		return s.wait()
	}
	return fail(s.busyError(held[0].Mount.Mount, held))
}

// leaveHeldServerWhole stops at a tree of mounts with a FUSE or network mount that is in use in another namespace. The
// kernel checks for users only in the copies that an unmount propagates to. Any other copy is dropped unchecked when the
// mount point is removed, and the driver then stops its daemon.
func (s *situation) leaveHeldServerWhole() Step {
	parent := slices.IndexFunc(s.Point.Layers, s.hasChildren)
	servers := slices.DeleteFunc(slices.Clone(s.Point.Mounts), func(m *mounttable.Mount) bool { return !m.HasServer() })
	if s.OneLayer || s.Ephemeral || parent < 0 || len(servers) == 0 {
		return Step{}
	}
	p := s.proveCopiesUnheld(servers)
	switch {
	case p.holds():
		return Step{}
	case p.needs.Op != "":
		return p.needs
	}
	if step := s.waitForServerOf(p.mount); step.Op != "" {
		return step
	}
	switch {
	case s.mayWaitUpTo(busyRetry):
		return s.wait()
	case p.isBusy:
		return fail(s.busyError(p.mount, s.Holders.Holds))
	}
	return fail(fmt.Errorf("%w; %s may be in use in another namespace: %s", s.busyWithChildren(s.Point.Layers[parent]), p.mount, p.doubt.Error()))
}

// proveCopiesUnheld requires that no process holds one of these FUSE or network mounts in another namespace, unless it may
// go while it is in use. An incomplete scan only matters under a private parent, from which no unmount propagates.
func (s *situation) proveCopiesUnheld(servers []*mounttable.Mount) proof {
	if s.Holders == nil {
		return proof{needs: s.scanForHolders()}
	}
	for _, hold := range s.Holders.Holds {
		if hold.Mount.HasServer() && s.Point.Table.ByID(hold.Mount.ID) == nil {
			if taking := s.proveBusyMountMayGo(hold.Mount.Mount); !taking.holds() {
				return taking
			}
		}
	}
	isPrivateParent := func(m *mounttable.Mount) bool { return m.PeerGroup() == 0 && s.hasChildren(m) }
	switch {
	case len(s.Holders.Suspects) > 0:
		return s.proveMayGoDespite(s.suspectsError(), servers)
	case s.Holders.Incomplete != nil && slices.ContainsFunc(s.Point.Mounts, isPrivateParent):
		return s.proveMayGoDespite(s.Holders.Incomplete, servers)
	}
	return proof{}
}

func (s *situation) suspectsError() error {
	return fmt.Errorf("it may be held by %s", report.NameSome(s.Holders.Suspects))
}
