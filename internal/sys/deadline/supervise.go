package deadline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// Watch is a limit for work that may take any time while it makes progress. It calls check after each interval, and
// ends the context with the first error that it gets. The context that check is given ends with the watch.
func (g *Guard) Watch(ctx context.Context, interval time.Duration, check func(context.Context) error) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	// Nearly all work ends within the first interval, and then costs no goroutine.
	stopTimer := g.AfterFunc(interval, func() {
		for more := ctx.Err() == nil; more; more = g.Sleep(ctx, interval) {
			if err := check(ctx); err != nil {
				cancel(err)
			}
		}
	})
	return ctx, func() {
		stopTimer()
		cancel(nil)
	}
}

// ErrAbandoned means that a call has not returned, and may still be running.
var ErrAbandoned = errors.New("the kernel has not answered; a file system on the way may be hung")

// Work whose context has ended gets this long to return its own account of what it was waiting for.
const grace = 250 * time.Millisecond

// Supervise is Run for work that makes system calls of its own between guarded calls, which have their own limits.
// It abandons the work if that spends limit on end outside guarded calls, or outstays its context.
func (g *Guard) Supervise(ctx context.Context, op Op, key string, limit time.Duration, work func(context.Context) error) (abandoned bool, err error) {
	const checks = 100
	s := &supervision{guard: g, unguardedSince: g.Now()}
	ctx, stop := g.Watch(ctx, limit/checks, func(context.Context) error {
		if s.unguardedFor() < limit {
			return nil
		}
		return fmt.Errorf("no progress for %v: %w", limit, context.DeadlineExceeded)
	})
	defer stop()

	waiting, stopWaiting := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stopWaiting(nil)
	defer context.AfterFunc(ctx, func() {
		if g.Sleep(waiting, grace) {
			stopWaiting(fmt.Errorf("%w: %w", ErrAbandoned, context.Cause(ctx)))
		}
	})()
	outcome, err := Do(waiting, g, op, key, func() (error, error) {
		if ctx.Err() != nil {
			return context.Cause(ctx), nil
		}
		return work(context.WithValue(ctx, supervisionKey{}, s)), nil
	})
	return err != nil, cmp.Or(err, outcome)
}

type supervisionKey struct{}

// supervision measures the time that supervised work spends outside guarded calls.
type supervision struct {
	guard *Guard

	mu             sync.Mutex
	guardedCalls   int
	unguardedSince time.Time
}

func (s *supervision) unguardedFor() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.guardedCalls > 0 {
		return 0
	}
	return s.guard.Since(s.unguardedSince)
}

func (s *supervision) addCalls(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.guardedCalls, s.unguardedSince = s.guardedCalls+n, s.guard.Now()
}

// pauseSupervision tells the supervision of ctx, if it has one, of a guarded call that lasts until resume.
func pauseSupervision(ctx context.Context) (resume func()) {
	s, supervised := ctx.Value(supervisionKey{}).(*supervision)
	if !supervised {
		return func() {}
	}
	s.addCalls(1)
	return func() { s.addCalls(-1) }
}
