package decide

import (
	"fmt"
	"syscall"
	"time"

	"github.com/unstick/unstick/internal/sys/report"
)

// Next returns the step of the first rule that has one. If none has, the removal fails with an explanation.
func Next(policy Policy, facts Facts) Step {
	s := &situation{Policy: policy, Facts: facts}
	for _, rule := range rules {
		if step := rule(s); step.Op != "" {
			return step
		}
	}
	return s.explain()
}

// rules are tried in this order, and each returns the zero Step if it does not apply. The healthy case needs only the
// first three, and reads no mount table. The rules after readTable can count on Facts.Point.
var rules = []func(*situation) Step{
	(*situation).look,
	(*situation).removeBareEntry,
	(*situation).unmountSoleLayer,
	(*situation).readTable,
	(*situation).leaveLinkedTreeWhole,
	(*situation).unmountLayerFromItsSource,
	(*situation).leaveHeldDiskWhole,
	(*situation).leaveHeldServerWhole,
	(*situation).unmountLeaves,
	(*situation).unmountFromBeneath,
	(*situation).unmountWithOriginInSight,
	(*situation).retryBriefly,
	(*situation).removeLazily,
	(*situation).waitForServer,
	(*situation).waitForHolders,
	(*situation).unmountAsStock,
}

const (
	// briefRetry covers the moment for which a mount stays busy after a close, if its holder has forked.
	briefRetry = 20 * time.Millisecond
	// busyRetry covers the time for which it stays busy while a container ends.
	busyRetry = time.Second
	// oneLayerRetry replaces that for a single unmount, whose caller expects it to fail at once, as umount(8) does.
	oneLayerRetry = 100 * time.Millisecond
	// deepestStack limits unmounting from beneath, which takes time in proportion to the square of the layers.
	deepestStack = 64
)

// look ends a removal that has done its job, and starts one that knows nothing yet.
func (s *situation) look() Step {
	switch {
	case s.OneLayer && s.Removed > 0, s.Linked && s.Entry == Bare, s.Rmdir == Gone:
		return Step{Op: Done}
	case s.Entry == Unseen:
		return Step{Op: Look}
	case s.OneLayer && s.Entry == Bare:
		return fail(ErrNotMounted)
	}
	return Step{}
}

// removeBareEntry removes a mount point on which the path shows no mount. If rmdir finds it not empty, the mounts and
// empty directories that the volume was mounted over are cleared. Files are never deleted.
func (s *situation) removeBareEntry() Step {
	switch {
	case s.Entry == Mounted, s.OneLayer, s.Linked, s.Rmdir == HasMounts:
		return Step{}
	case s.Rmdir == Untried:
		return Step{Op: Rmdir}
	// From here on, rmdir has said that the directory is not empty.
	case s.Ephemeral:
		return fail(report.ErrNotEmpty)
	case s.Beneath != nil:
		return fail(s.Beneath)
	case s.Point == nil:
		return Step{Op: ReadTable}
	case s.Point.Table == nil:
		return fail(report.ErrNotEmpty)
	case s.IsVolume || s.Removed > 0:
		return Step{Op: ClearBeneath}
	}
	// In a directory that is not known to be one volume's mount point, the mounts are likely other volumes.
	if inside := s.Point.Table.Beneath(s.Point.Place); len(inside) > 0 {
		return fail(fmt.Errorf("%w: it is no mount point itself, and %s is mounted at %s", syscall.ENOTEMPTY, inside[0], report.Quote(inside[0].Point)))
	}
	return fail(report.ErrNotEmpty)
}

// unmountSoleLayer is the healthy case. It needs no table: the lowest layer sits on our own directory entry, so its
// unmount can only propagate to other views of that entry.
func (s *situation) unmountSoleLayer() Step {
	tableHasNoTop := s.Point != nil && s.Point.Top() == nil
	if s.Top == nil || !s.Sole && !s.OneLayer || s.isRefused(s.Top) || tableHasNoTop {
		return Step{}
	}
	return s.unmount(Target{Mount: s.Top})
}

// readTable makes sure that the later rules have a current table, which lists the mounts that the kernel has reported.
func (s *situation) readTable() Step {
	switch {
	case s.Point == nil:
		return Step{Op: ReadTable}
	case s.Recalled:
		return s.evictUsingRecentTable()
	case len(s.Point.Mounts) > 0 && (!s.OneLayer || s.Point.Top() != nil):
		return Step{}
	case s.mayWaitUpTo(busyRetry):
		return s.wait() // the table disagrees with the entry, perhaps because another caller is removing it
	}
	return fail(errUnlisted)
}
