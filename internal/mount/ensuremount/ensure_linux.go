package ensuremount

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/report"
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
		return c.keepOrReplace(ctx)
	}
	if c.believedMounted() {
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
	return lists(c.mounter) && !lists(&mounter.Mounter{Engine: c.eng})
}

// keepOrReplace replaces a mount that gives errors. Any other stays, and the error is nil if it is the right one.
func (c call) keepOrReplace(ctx context.Context) (undo, error) {
	result, err := mounter.ProbePatiently(ctx, c.eng, c.point)
	switch {
	case err != nil:
		return nil, err
	case result.Health == report.NotMounted:
		return c.mountAnew(ctx) // somebody has just cleaned it up
	case result.Health == report.Dead:
		// A successor that lands late is not undone, since that would leave the target bare.
		return nil, c.replace(ctx, result.IsDead())
	}
	table, shown, err := c.listed(c.point)
	if err != nil {
		return nil, err
	}
	if c.showsDeletedSource(shown) {
		return nil, c.replace(ctx, true)
	}
	if err := c.compare(table, shown); err != nil {
		return nil, err
	}
	if result.Health == report.Hung {
		return nil, fmt.Errorf("it is mounted already and may be hung (%w); try again, or clean it up first: %w", result.Cause, context.DeadlineExceeded)
	}
	if err := c.checkWritable(); err != nil {
		return nil, err
	}
	if made, _ := c.eng.Requests.Recall(shown); made.Unfinished {
		err = c.finish(ctx)
		c.remember(err != nil)
	}
	return nil, err
}

func (c call) mountAnew(ctx context.Context) (undo, error) {
	if err := c.checkKubeletSeesTarget(); err != nil {
		return nil, err
	}
	if err := c.checkBindSource(ctx); err != nil {
		return nil, err
	}
	made, err := c.makeTarget()
	if err != nil {
		return nil, err
	}
	unmountIt, err := c.mountAndVerify(ctx)
	if err != nil {
		made.remove()
		return nil, err
	}
	c.remember(false)
	return func() error {
		err := unmountIt()
		if err == nil {
			made.remove()
		}
		return err
	}, nil
}

// mountAndVerify adds a layer to the target, and takes it back unless it is fit for use.
func (c call) mountAndVerify(ctx context.Context) (undo, error) {
	beneath, _, err := c.top()
	if err != nil {
		return nil, err
	}
	takeBack, err := c.mount(ctx)
	if err != nil {
		return nil, err
	}
	if !c.hasLayerOver(beneath) && !c.believedMounted() {
		return nil, c.explainNothingMounted()
	}
	// While any mount of a failed disk is left, mounting the disk again gives the same dead file system.
	if cause := mounter.CauseOfDeath(ctx, c.eng, c.point); cause != nil {
		return nil, undone(fmt.Errorf("the new mount is dead (%w); if its source is still mounted elsewhere, unmount that first", cause), takeBack)
	}
	if err := cmp.Or(c.checkWritable(), c.checkDaemonIsReadOnly()); err != nil {
		return nil, undone(err, takeBack)
	}
	if err := c.finish(ctx); err != nil {
		err = undone(err, takeBack)
		if c.hasLayerOver(beneath) {
			c.remember(true)
		}
		return nil, err
	}
	return takeBack, nil
}

func (c call) explainNothingMounted() error {
	const what = "the mounter reported success, and nothing is mounted"
	if c.has("nofail") {
		return errors.New(what + "; with nofail, that is how a missing device shows")
	}
	if _, own := mounter.Own(c.mounter); own {
		return errors.New(what + "; check whether mount(8) or its helper works in another mount namespace")
	}
	return errors.New(what + "; a fake mounter must return its mounts from List, as FakeMounter does, and a real one must mount where this process sees it")
}
