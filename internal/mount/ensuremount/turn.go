package ensuremount

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"k8s.io/klog/v2"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/mount/heal"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/ledger"
	"github.com/unstick/unstick/internal/sys/report"
)

// Mount is mountutil.MountContext.
func Mount(ctx context.Context, eng *engine.Engine, m mount.Interface, spec Spec) error {
	return inTurn(ctx, call{eng: eng, Spec: spec.copied(), mounter: m}, call.mountAndFinish)
}

// Mounted is mountutil.EnsureMounted. podProcesses lists the processes of the pod with a UID, for Spec.Heal.
func Mounted(ctx context.Context, eng *engine.Engine, m mount.Interface, spec Spec, podProcesses func(uid string) ([]int, error)) error {
	work := call.ensure
	if spec.Heal {
		work = func(c call, ctx context.Context) (takeBack undo, err error) {
			err = heal.Around(ctx, eng, c.point, podProcesses, func() (err error) {
				takeBack, err = c.ensure(ctx)
				return err
			})
			return takeBack, err
		}
	}
	return inTurn(ctx, call{eng: eng, Spec: spec.copied(), mounter: m, adopts: true}, work)
}

// call is one request for a mount.
type call struct {
	Spec
	eng     *engine.Engine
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

func (c call) wanted() ledger.Wanted {
	return ledger.Wanted{Point: c.point, Source: c.Source, FSType: c.FSType, Options: strings.Join(c.options(), ",")}
}

// inTurn has the calls for one mount point take turns. So two cannot both find it bare, and a retry
// waits until the mount that it gave up on has landed.
func inTurn(ctx context.Context, c call, work func(call, context.Context) (undo, error)) error {
	spec := c.Spec
	err := spec.check(ctx)
	if err == nil {
		c.point, err = c.resolve(ctx, spec.Target)
	}
	if err != nil {
		return report.PathError("mount", spec.Target, err)
	}
	stopWaiting := func() {}
	if c.adopts {
		stopWaiting = c.eng.Waiters.Join(c.wanted())
		defer stopWaiting()
	}
	// Whichever of the caller and the work sets this first decides whether the work counts.
	var settled atomic.Bool
	outcome := make(chan error, 1)
	err = c.eng.Run(ctx, "ensuremount.inTurn", c.point, func() error {
		stopWaiting()
		takeBack, err := work(c, ctx)
		outcome <- err
		if !settled.CompareAndSwap(false, true) && takeBack != nil && !c.eng.Waiters.Want(c.wanted()) {
			logLateMount(ctx, c.point, c.masked(takeBack()))
		}
		return err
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
