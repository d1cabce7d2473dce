package ensuremount

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

func checkTarget(target string) error {
	_, err := dirfd.Clean(target)
	return err
}

// resolve gives all spellings of a target one name, whether or not it exists yet.
func (c call) resolve(ctx context.Context, target string) (string, error) {
	clean, err := dirfd.Clean(target)
	if err != nil {
		return "", err
	}
	// A target that lies inside a hung mount must not keep a caller who has no deadline.
	ctx, cancel := c.eng.WithDefaultTimeout(ctx, deadline.Unmount)
	defer cancel()
	return deadline.Ask(ctx, c.eng.Guard, "ensuremount.resolve", clean, func() (string, error) {
		if resolved, err := dirfd.Follow(clean); err == nil {
			return dirfd.Clean(resolved)
		}
		return dirfd.Resolve(clean)
	})
}

// top returns the ID of the mount that the target leads to, and whether that is mounted on the target.
func (c call) top() (id int, mounted bool, err error) {
	e, err := dirfd.Open(c.point)
	if err == nil {
		defer e.Close()
		id, mounted, err = e.Mounted()
	}
	switch {
	case errors.Is(err, unix.ENOENT):
		return 0, false, nil
	case errors.Is(err, unix.ESTALE):
		return 0, true, nil // the root of a stale NFS mount can fail even a lookup
	}
	return id, mounted, err
}

// sourceIsPath reports whether the source has to be a file, a directory or a device.
func (s Spec) sourceIsPath() bool {
	onDisk := slices.Contains([]string{"", "auto", "ext2", "ext3", "ext4", "xfs", "btrfs"}, s.FSType)
	return s.isBind() || s.Mount == nil && onDisk && strings.HasPrefix(s.Source, "/") && !strings.HasPrefix(s.Source, "//")
}

func (c call) checkSource() error {
	if !c.sourceIsPath() {
		return nil
	}
	if _, err := dirfd.Follow(c.Source); err != nil {
		return fmt.Errorf("source %s: %w", report.Quote(c.Source), err)
	}
	return nil
}

// mount adds a layer to the target.
func (c call) mount(ctx context.Context) (undo, error) {
	// Any other mounter may be a fake, whose sources do not exist.
	if _, own := mounter.Own(c.mounter); own {
		if err := c.checkSource(); err != nil {
			return nil, err
		}
	}
	beneath, stacked, err := c.top()
	if err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	takeBack := func() error { return c.takeBack(context.WithoutCancel(ctx), beneath, stacked) }
	if c.Mount == nil {
		if err := c.mountByMounter(); err != nil {
			return nil, err
		}
		return takeBack, nil
	}
	if err = c.Mount(ctx); err == nil {
		err = c.await(ctx, func() bool { return c.hasLayerOver(beneath) || c.believedMounted() })
	}
	switch {
	case err == nil:
		c.noteMade()
		return takeBack, nil
	case c.hasLayerOver(beneath):
		return nil, undone(err, takeBack)
	}
	return nil, mounter.ExplainFailure(c.eng, c.Source, err)
}

// noteMade tells the cleanup that the file system on the target began there, where the mounter cannot have told it.
// Spec.Mount may have made a bind without saying so, and then the file system has another mount.
func (c call) noteMade() {
	if table, top, err := c.listed(c.point); err == nil && !c.isBind() && top.Point == c.point && len(table.Of(top.Device)) == 1 {
		c.eng.Mounts.NoteMade(c.point)
	}
}

func (c call) mountByMounter() error {
	mount := func(options, sensitive []string) error {
		return c.mounter.MountSensitive(c.Source, c.Target, c.FSType, options, sensitive)
	}
	if _, own := mounter.Own(c.mounter); own {
		return mount(c.Options, c.SensitiveOptions)
	}
	return mounter.Attempt{Source: c.Source, Target: c.Target, Options: c.Options, Sensitive: c.SensitiveOptions}.Make(c.eng, mount)
}

// hasLayerOver reports whether the target has a mount other than the one that it led to before.
func (c call) hasLayerOver(beneath int) bool {
	id, mounted, _ := c.top() // what cannot be looked at is not there yet
	return mounted && id != beneath
}

// takeBack removes the layer that this call put on the mount beneath, and no other.
func (c call) takeBack(ctx context.Context, beneath int, stacked bool) error {
	id, mounted, err := c.top()
	if _, own := mounter.Own(c.mounter); err == nil && !mounted && !own {
		return c.mounter.Unmount(c.Target) // a fake, or a mounter that works in another namespace
	}
	if !mounted || id == beneath {
		return err // it has been cleaned up already, or was a remount
	}
	top, err := c.eng.Mounts.Of(unix.AT_FDCWD, c.point)
	if err != nil {
		return err
	}
	alone := top.ParentID == beneath
	if !alone && !c.isSourceOf(top) {
		return fmt.Errorf("%s has been mounted over it", top)
	}
	err = c.mounter.Unmount(c.Target)
	if err == nil || stacked || !alone {
		return err
	}
	// It may have children, as a recursive bind has.
	return c.clear(ctx)
}

// clear removes all mounts from the target. Files beneath them stay, and a new mount covers them again.
// The removal also takes the mount point, which is the caller's, so that is made again as it was.
func (c call) clear(ctx context.Context) error {
	before, known := c.mountPointBeneath()
	err := unmount.Remove(ctx, c.eng, c.point, unmount.Options{DelegateFor: mounter.DelegateFor(c.eng, c.mounter)})
	if _, mounted, _ := c.top(); !mounted && (errors.Is(err, report.ErrNotEmpty) || errors.Is(err, unix.EPERM)) {
		return nil // only the mount point could not go, and it is wanted
	}
	if err != nil {
		return err
	}
	made, err := c.makeTarget()
	if err != nil || len(made) == 0 || !known {
		return err
	}
	return before.applyTo(c.point)
}
