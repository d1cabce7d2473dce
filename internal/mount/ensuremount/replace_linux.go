package ensuremount

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

// replace puts a new mount in the place of one that is dead, or only failing.
//
// A container that restarts binds whatever the target shows, and a bare directory would take its writes to the
// node's disk. The old mount cannot just stay beneath the new one: a failed disk mounts afresh only once its last
// mount has gone, nothing can be mounted on a stale or deleted root, and a layer on a bind propagates to its source.
// So a stand-in covers the target while the successor is mounted, and after a failure.
func (c call) replace(ctx context.Context, dead bool) error {
	if err := c.checkBindSource(ctx); err != nil {
		return err
	}
	if err := c.checkSource(); err != nil {
		return err
	}
	c.replaces = true
	old, alone := c.topMount()
	// A copy would keep any other kind of file system, and its fault, alive for the successor to share.
	var spare *detached
	if old != nil && old.IsFUSE() {
		spare, _ = c.copyTop() // without it, the stand-in stays after a failure
		defer spare.close()
	}
	if err := c.vacate(ctx, old, alone, dead); err != nil {
		if _, mounted, _ := c.top(); !mounted {
			err = errors.Join(err, c.coverAgain(spare))
		}
		return fmt.Errorf("the mount there gives errors, and cannot be removed: %w", err)
	}
	_, err := c.mountAndVerify(ctx)
	if err == nil {
		err = c.dropStandIn()
	}
	if err != nil {
		if bare := c.coverAgain(spare); bare != nil {
			return fmt.Errorf("%w; and the target is left bare: %w", err, bare)
		}
		return err
	}
	c.remember(false)
	return nil
}

// topMount returns the mount that the target leads to, if it can be told, and whether there is no other at or under the target.
func (c call) topMount() (top *mounttable.Mount, alone bool) {
	table, top, err := c.listed(c.point)
	if err != nil || top.Point != c.point {
		return nil, false
	}
	return top, len(table.Under(c.point)) == 1
}

// mountsOverStandIn reports whether the successor can be made on top of a stand-in, and then moved down.
// A FUSE daemon may refuse a mount point that is in use, and moving a recursive bind would unmount its source's children.
func (c call) mountsOverStandIn() bool {
	switch {
	case !features.Try(features.OpenTree), c.has("rbind"), c.needsFile():
		return false
	case c.isBind(), slices.Contains([]string{"ceph", "cifs", "nfs", "nfs4", "ramfs", "smb3", "tmpfs"}, c.FSType):
		return true
	}
	source, err := dirfd.StatTarget(c.Source)
	return err == nil && source.Type == unix.S_IFBLK && !mounter.HasHelper("mount", c.FSType) && (c.Mount == nil || c.FSType != "")
}

// vacate takes the old mount off, and leaves the target ready for the successor.
func (c call) vacate(ctx context.Context, old *mounttable.Mount, alone, dead bool) (err error) {
	covers := c.mountsOverStandIn()
	_, own := mounter.Own(c.mounter)
	switch {
	case covers && alone && health.IsStandIn(old):
		return nil
	case covers && alone && dead && old.HasServer() && c.slipStandInBeneath() == nil:
		// Nothing can be written through a mount whose server is gone for good, so it may go lazily.
		return c.detachTop(old)
	case alone && own:
		// This keeps the mount point itself. A wrapper's Unmount may lead to Layer too, and would wait for this one.
		err = unmount.Layer(ctx, c.eng, c.point, unmount.Options{DelegateFor: mounter.DelegateFor(c.eng, c.mounter)})
	default:
		err = c.clear(ctx)
	}
	if err != nil && !errors.Is(err, unmount.ErrNotMounted) {
		return err
	}
	if _, err := c.makeTarget(); err != nil || !covers {
		return err
	}
	return c.mountStandIn()
}

// dropStandIn moves the successor down to the place of the stand-in, if it lies on one.
func (c call) dropStandIn() error {
	table, successor, err := c.listed(c.point)
	if err != nil {
		return err
	}
	standIn := table.Parent(successor)
	if standIn == nil || !health.IsStandIn(standIn) || len(table.Children(successor)) > 0 {
		return nil
	}
	moved, err := c.copyTop()
	if err != nil {
		return nil // the volume works where it is, and a cleanup takes both layers
	}
	defer moved.close()
	if err := c.detachTop(successor); err != nil {
		return err
	}
	if err := c.exchange(standIn, moved); err != nil {
		return err
	}
	c.noteMade() // the copy is a mount of its own
	return nil
}

// coverAgain puts the old mount back after a replacement has failed, if there is a spare of it.
func (c call) coverAgain(spare *detached) error {
	top, _ := c.topMount()
	switch {
	case spare == nil:
	case top == nil:
		_ = spare.attach(c.point, 0) // the stand-in is the way out
	case health.IsStandIn(top):
		_ = c.exchange(top, spare) // likewise
	}
	if _, mounted, err := c.top(); mounted || err != nil {
		return err
	}
	// A target that has been cleaned up needs no cover, and no runtime takes a bare file for a device.
	if err := c.mountStandIn(); !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
		return err
	}
	return nil
}
