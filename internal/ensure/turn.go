package ensure

import (
	"context"
	"fmt"
	"sync/atomic"

	"k8s.io/klog/v2"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/report"
)

// Mount is mountutil.MountContext.
func Mount(ctx context.Context, m mount.Interface, spec Spec) error {
	return inTurn(ctx, m, spec, call.mount)
}

// Mounted is mountutil.EnsureMounted.
func Mounted(ctx context.Context, m mount.Interface, spec Spec) error {
	return inTurn(ctx, m, spec, call.ensure)
}

// call is one request for a mount.
type call struct {
	Spec
	mounter mount.Interface
	// point is the target as the mount table would list it.
	point string
}

// undo takes back what a call did. It is nil if that was nothing.
type undo func() error

// Calls for one mount point take turns. So two cannot both find it bare, and a retry
// waits until the mount that it gave up on has landed and been undone.
var turns deadline.Group[struct{}]

func inTurn(ctx context.Context, m mount.Interface, spec Spec, work func(call, context.Context) (undo, error)) error {
	c := call{Spec: spec.copied(), mounter: m}
	err := spec.check(ctx)
	if err == nil {
		c.point, err = resolve(ctx, spec.Target)
	}
	if err != nil {
		return report.PathError("mount", spec.Target, err)
	}
	// Whichever of the caller and the work sets this first decides whether the work counts.
	var settled atomic.Bool
	outcome := make(chan error, 1)
	_, err = turns.Do(ctx, c.point, func() (struct{}, error) {
		takeBack, err := work(c, ctx)
		outcome <- err
		if !settled.CompareAndSwap(false, true) && takeBack != nil {
			logLateMount(ctx, c.point, c.masked(takeBack()))
		}
		return struct{}{}, err
	})
	if settled.CompareAndSwap(false, true) {
		err = fmt.Errorf("a mount there has not returned, and will be undone if it lands late: %w", err)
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
