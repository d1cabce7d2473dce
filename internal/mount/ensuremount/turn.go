package ensuremount

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/klog/v2"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/report"
)

// Mount is mountutil.MountContext.
func Mount(ctx context.Context, m mount.Interface, spec Spec) error {
	return inTurn(ctx, call{Spec: spec.copied(), mounter: m}, call.mountAndFinish)
}

// Mounted is mountutil.EnsureMounted.
func Mounted(ctx context.Context, m mount.Interface, spec Spec) error {
	return inTurn(ctx, call{Spec: spec.copied(), mounter: m, adopts: true}, call.ensure)
}

// call is one request for a mount.
type call struct {
	Spec
	mounter mount.Interface
	// point is the target as the mount table would list it.
	point string
	// adopts says that the call is content with an earlier call's mount.
	adopts bool
	// replaces says that the call has taken a dead mount off the target.
	replaces bool
}

// undo takes back what a call did. It is nil if that was nothing.
type undo func() error

// Calls for one mount point take turns. So two cannot both find it bare, and a retry
// waits until the mount that it gave up on has landed.
var turns deadline.Group[struct{}]

// adopters holds the calls that wait for their turn, and would accept a late mount of their own spec.
// Were that undone, a volume that mounts more slowly than its callers' deadline would never be mounted.
var adopters sync.Map

func (c call) isAwaited() (awaited bool) {
	for key := range adopters.Range {
		other := key.(*call)
		awaited = awaited || other.point == c.point && other.Source == c.Source && other.FSType == c.FSType && slices.Equal(other.options(), c.options())
	}
	return awaited
}

func inTurn(ctx context.Context, c call, work func(call, context.Context) (undo, error)) error {
	spec := c.Spec
	err := spec.check(ctx)
	if err == nil {
		c.point, err = resolve(ctx, spec.Target)
	}
	if err != nil {
		return report.PathError("mount", spec.Target, err)
	}
	if c.adopts {
		adopters.Store(&c, struct{}{})
		defer adopters.Delete(&c)
	}
	// Whichever of the caller and the work sets this first decides whether the work counts.
	var settled atomic.Bool
	outcome := make(chan error, 1)
	_, err = turns.Do(ctx, c.point, func() (struct{}, error) {
		adopters.Delete(&c)
		takeBack, err := work(c, ctx)
		outcome <- err
		if !settled.CompareAndSwap(false, true) && takeBack != nil && !c.isAwaited() {
			logLateMount(ctx, c.point, c.masked(takeBack()))
		}
		return struct{}{}, err
	})
	if settled.CompareAndSwap(false, true) {
		err = fmt.Errorf("a mount there has not returned or has not appeared, and will be undone if it lands while no retry waits for it: %w", err)
	} else {
		err = spec.masked(<-outcome)
	}
	return report.PathError("mount", spec.Target, err)
}

func logLateMount(ctx context.Context, point string, failure error) {
	if failure != nil {
		klog.FromContext(ctx).Error(failure, "Could not undo a mount that landed after its deadline", "target", point)
		return
	}
	klog.FromContext(ctx).V(2).Info("Undid a mount that landed after its deadline", "target", point)
}
