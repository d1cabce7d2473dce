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

// Mount makes a new mount, and stops waiting for it when ctx ends. It implements mountutil.MountContext.
func Mount(ctx context.Context, eng *engine.Engine, m mount.Interface, spec Spec) error {
	return inTurn(ctx, call{eng: eng, Spec: spec.copied(), mounter: m}, call.mountAndFinish)
}

// Mounted makes sure that the target has the mount that spec describes: it keeps one that fits, and replaces a dead one.
// It implements mountutil.EnsureMounted. With Spec.Heal it also replaces the dead copies in the pod's containers,
// which it finds through runtime.
func Mounted(ctx context.Context, eng *engine.Engine, m mount.Interface, spec Spec, runtime heal.Runtime) error {
	work := call.ensure
	if spec.Heal {
		work = func(c call, ctx context.Context) (takeBack undo, err error) {
			err = heal.Around(ctx, eng, c.point, runtime, func() (err error) {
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
	// adopts says that the call accepts a mount that an earlier call has made, as Mounted does and Mount does not.
	adopts bool
	// replaces says that the call has taken a dead mount off the target.
	replaces bool
}

// undo takes back what a call did. It is nil if that was nothing.
type undo func() error

// wanted describes the mount, so that an abandoned call can tell whether a retry is waiting for the same one.
func (c call) wanted() ledger.Wanted {
	return ledger.Wanted{Point: c.point, Source: c.Source, FSType: c.FSType, Options: strings.Join(c.options(), ",")}
}

// inTurn runs work once no other call for the same mount point is running. So two calls cannot both find nothing
// mounted there, and a retry waits for the attempt that its caller gave up on.
//
// A mount cannot be interrupted, so work may succeed after ctx has ended and the caller has been given an error.
// That late mount is undone, unless a retry is waiting to adopt it.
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
	// If the work sets this first, the caller gets its outcome. If the caller does, it has given up, and the work is late.
	var settled atomic.Bool
	outcome := make(chan error, 1)
	err = c.eng.Run(ctx, "ensuremount.inTurn", c.point, func() error {
		stopWaiting() // it is this call's turn, and it must not take itself for a waiting retry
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
