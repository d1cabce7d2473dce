package ensure

import (
	"context"
	"errors"
	"fmt"
	"slices"

	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/layout"
	"github.com/unstick/unstick/internal/mounter"
	"github.com/unstick/unstick/internal/report"
)

func (c call) ensure(ctx context.Context) (undo, error) {
	if c.has("remount", "move") {
		return nil, errors.New("a remount or a move cannot be repeated; use MountContext")
	}
	_, mounted, err := c.top()
	if err != nil {
		return nil, err
	}
	if mounted {
		if removed, err := c.keepOrRemove(ctx); !removed {
			return nil, err
		}
	} else if c.believedMounted() {
		return nil, nil
	}
	return c.mountAnew(ctx)
}

// believedMounted asks a foreign mounter where the kernel shows no mount. A fake believes in those that it made.
func (c call) believedMounted() bool {
	if _, own := mounter.Own(c.mounter); own {
		return false
	}
	lists := func(m mount.Interface) bool {
		points, _ := m.List() // without a list, the first look stands
		return slices.ContainsFunc(points, func(p mount.MountPoint) bool { return p.Path == c.point })
	}
	// A real mounter lists a hidden mount, and so does the kernel.
	return lists(c.mounter) && !lists(new(mounter.Mounter))
}

// keepOrRemove removes a dead mount. Any other stays, and the error is nil if it is the right one.
func (c call) keepOrRemove(ctx context.Context) (removed bool, err error) {
	result, err := mounter.ProbePatiently(ctx, c.point)
	switch {
	case err != nil:
		return false, err
	case result.Health == report.NotMounted:
		return true, nil // somebody has just cleaned it up
	case result.Health == report.Dead:
		return c.removeDead(ctx)
	}
	if err := c.compare(); err != nil {
		return false, err
	}
	if result.Health == report.Hung {
		return false, fmt.Errorf("it is mounted already and may be hung (%w); try again, or clean it up first: %w", result.Cause, context.DeadlineExceeded)
	}
	return false, nil
}

func (c call) removeDead(ctx context.Context) (removed bool, err error) {
	if err := c.checkSourceIsAlive(ctx); err != nil {
		return false, err
	}
	if err := c.checkSource(); err != nil {
		return false, err
	}
	if c.bindsBareStagingPath() {
		return false, fmt.Errorf("nothing is mounted on %s; stage the volume again first", report.Quote(c.Source))
	}
	if err := c.clear(ctx); err != nil {
		return false, fmt.Errorf("the dead mount there cannot be removed: %w", err)
	}
	return true, nil
}

// bindsBareStagingPath keeps a dead volume from being replaced by a directory of the node's own disk.
func (c call) bindsBareStagingPath() bool {
	source, err := at.Follow(c.Source)
	if !c.isBind() || err != nil || !layout.IsVolumeMountPoint(source) {
		return false
	}
	_, mounted, err := call{point: source}.top()
	return err == nil && !mounted
}

func (c call) checkSourceIsAlive(ctx context.Context) error {
	if !c.isBind() {
		return nil
	}
	if cause := mounter.CauseOfDeath(ctx, c.Source); cause != nil {
		return fmt.Errorf("the source is dead, and has to be mounted again first: %w", cause)
	}
	return nil
}

func (c call) mountAnew(ctx context.Context) (undo, error) {
	if err := c.checkSourceIsAlive(ctx); err != nil {
		return nil, err
	}
	made, err := c.makeTarget()
	if err != nil {
		return nil, err
	}
	unmountIt, err := c.mount(ctx)
	if _, mounted, _ := c.top(); err == nil && !mounted && !c.believedMounted() {
		err = errors.New("the mounter reported success, and nothing is mounted; with nofail, that is how a missing device shows")
	}
	if err != nil {
		made.remove()
		return nil, err
	}
	takeBack := func() error {
		err := unmountIt()
		if err == nil {
			made.remove()
		}
		return err
	}
	// While any mount of a failed disk is left, mounting the disk again gives the same dead file system.
	if cause := mounter.CauseOfDeath(ctx, c.point); cause != nil {
		failure := fmt.Errorf("the new mount is dead (%w); if its source is still mounted elsewhere, unmount that first", cause)
		if err := takeBack(); err != nil {
			return nil, fmt.Errorf("%w; it stays: %w", failure, err)
		}
		return nil, failure
	}
	c.remember()
	return takeBack, nil
}
