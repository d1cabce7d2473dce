package ensuremount

import (
	"context"
	"fmt"
	"time"
)

const (
	// daemonStart is the wait for a daemon's mount where the caller gives no deadline. The kubelet waits as long for a driver.
	daemonStart = 2 * time.Minute
	// lateDaemon is how long a mount is still awaited after its caller has gone, so that a retry starts no second daemon.
	lateDaemon = 10 * time.Second
)

// await waits for the mount that Spec.Mount has set off.
func (c call) await(ctx context.Context, landed func() bool) error {
	ctx, cancel := c.eng.WithDefaultTimeout(ctx, daemonStart)
	defer cancel()
	if c.poll(ctx, landed) {
		return nil
	}
	// The target of a replacement is bare meanwhile, which must not last longer than anybody waits.
	if !c.replaces {
		late, cancel := c.eng.WithTimeout(context.WithoutCancel(ctx), lateDaemon)
		defer cancel()
		if c.poll(late, landed) {
			return nil
		}
	}
	return fmt.Errorf("Spec.Mount succeeded, and no mount has appeared; see its daemon's log: %w", context.Cause(ctx))
}

func (c call) poll(ctx context.Context, done func() bool) bool {
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if !c.eng.Sleep(ctx, pause) {
			return false
		}
	}
	return true
}

// finish runs Spec.Mounted.
func (c call) finish(ctx context.Context) error {
	if c.Mounted == nil {
		return nil
	}
	if ctx.Err() != nil {
		// The mount has landed late, and a retry may be waiting to adopt it.
		var cancel context.CancelFunc
		ctx, cancel = c.eng.WithTimeout(context.WithoutCancel(ctx), daemonStart)
		defer cancel()
	}
	if err := c.Mounted(ctx); err != nil {
		return fmt.Errorf("after mounting: %w", err)
	}
	return nil
}

func (c call) mountAndFinish(ctx context.Context) (undo, error) {
	takeBack, err := c.mount(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.finish(ctx); err != nil {
		return nil, undone(err, takeBack)
	}
	return takeBack, nil
}

// undone takes back a mount because of a failure, and returns that failure.
func undone(failure error, takeBack undo) error {
	if err := takeBack(); err != nil {
		return fmt.Errorf("%w; the mount stays: %w", failure, err)
	}
	return failure
}
