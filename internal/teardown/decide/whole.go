package decide

import (
	"fmt"
	"slices"

	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Stock stops at a mount that has others inside it. These rules say where we stop too, before anything is taken apart.

// leaveLinkedTreeWhole stops where stock does. A link can lead anywhere, such as to a directory with other volumes in it.
func (s *situation) leaveLinkedTreeWhole() Step {
	if i := slices.IndexFunc(s.Point.Layers, s.hasChildren); s.Linked && i >= 0 {
		return fail(s.busyWithChildren(s.Point.Layers[i]))
	}
	return Step{}
}

// leaveHeldDiskWhole does not take apart what is mounted on a disk that is seen to be in use, and would stay anyway.
func (s *situation) leaveHeldDiskWhole() Step {
	if s.OneLayer || s.Removed > 0 || s.Point.Top() == nil {
		return Step{}
	}
	tree := s.Point.Table.Subtrees(s.Point.Layers[0])
	if len(tree) == 1 || !slices.ContainsFunc(tree, s.isDisk) {
		return Step{}
	}
	if s.Holders == nil {
		return s.scan()
	}
	held := slices.DeleteFunc(slices.Clone(s.Holders.Holds), func(hold holders.Hold) bool {
		// umount(8) gets through a mere stack, unless the kernel objects, and it ignores another namespace's private copy.
		mayPass := len(tree) == len(s.Point.Layers) && (s.Point.Table.ByID(hold.Mount.ID) == nil || s.mayServeALayerAbove(hold.Mount.Mount))
		return hold.Link == "" || mayPass || !s.keepsADisk(hold)
	})
	switch {
	case len(held) == 0:
		return Step{}
	case s.isPatient(busyPatience):
		return s.wait()
	}
	return fail(s.busy(held[0].Mount.Mount, held))
}

// leaveHeldServerWhole protects a server's mount that is in use in another namespace. The kernel's check for users
// covers only the copies that an unmount reaches. The others go unchecked with the mount point, and their daemon is stopped next.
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
	if step := s.listenTo(p.mount); step.Op != "" {
		return step
	}
	switch {
	case s.isPatient(busyPatience):
		return s.wait()
	case p.isBusy:
		return fail(s.busy(p.mount, s.Holders.Holds))
	}
	return fail(fmt.Errorf("%w; %s may be in use in another namespace: %s", s.busyWithChildren(s.Point.Layers[parent]), p.mount, p.doubt.Error()))
}

func (s *situation) proveCopiesUnheld(servers []*mounttable.Mount) proof {
	if s.Holders == nil {
		return proof{needs: s.scan()}
	}
	for _, hold := range s.Holders.Holds {
		if hold.Mount.HasServer() && s.Point.Table.ByID(hold.Mount.ID) == nil {
			if taking := s.proveTakingBusy(hold.Mount.Mount); !taking.holds() {
				return taking
			}
		}
	}
	passesNothingOn := func(m *mounttable.Mount) bool { return m.PeerGroup() == 0 && s.hasChildren(m) }
	switch {
	case len(s.Holders.Suspects) > 0:
		return s.proveDespite(s.suspicion(), servers)
	case s.Holders.Incomplete != nil && slices.ContainsFunc(s.Point.Mounts, passesNothingOn):
		return s.proveDespite(s.Holders.Incomplete, servers)
	}
	return proof{}
}

func (s *situation) suspicion() error {
	return fmt.Errorf("it may be held by %s", report.NameSome(s.Holders.Suspects))
}
