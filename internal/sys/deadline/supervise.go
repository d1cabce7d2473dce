package deadline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// ErrAbandoned means that a call has not returned, and may still be running.
var ErrAbandoned = errors.New("the kernel has not answered; a file system on the way may be hung")

// Work whose context has ended gets this long to return its own account of what it was waiting for.
const grace = 250 * time.Millisecond

// Supervisor is a Group for work that makes system calls of its own between calls to other Groups, which have
// their own limits. The zero value is ready for use.
type Supervisor struct{ calls Group[error] }

// Do returns the work's error, or abandons work that spends limit on end outside other Groups or outstays its context.
func (s *Supervisor) Do(ctx context.Context, key string, limit time.Duration, work func(context.Context) error) (abandoned bool, err error) {
	ctx, stopWork := context.WithCancelCause(ctx)
	defer stopWork(nil)
	w := &watchdog{limit: limit, timer: time.AfterFunc(limit, func() {
		stopWork(fmt.Errorf("no progress for %v: %w", limit, context.DeadlineExceeded))
	})}
	defer w.timer.Stop()

	waiting, stopWaiting := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stopWaiting(nil)
	defer context.AfterFunc(ctx, func() {
		if Sleep(waiting, grace) {
			stopWaiting(fmt.Errorf("%w: %w", ErrAbandoned, context.Cause(ctx)))
		}
	})()
	outcome, err := s.calls.Do(waiting, key, func() (error, error) {
		if ctx.Err() != nil {
			return context.Cause(ctx), nil
		}
		return work(context.WithValue(ctx, watchdogKey{}, w)), nil
	})
	return err != nil, cmp.Or(err, outcome)
}

type watchdogKey struct{}

// watchdog runs while supervised work waits for no Group.
type watchdog struct {
	limit time.Duration

	mu      sync.Mutex
	timer   *time.Timer
	waiters int
}

// pauseWatchdog stops the watchdog of ctx, if it has one, until resume is called.
func pauseWatchdog(ctx context.Context) (resume func()) {
	w, watched := ctx.Value(watchdogKey{}).(*watchdog)
	if !watched {
		return func() {}
	}
	w.addWaiters(1)
	return func() { w.addWaiters(-1) }
}

func (w *watchdog) addWaiters(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiters += n; w.waiters > 0 {
		w.timer.Stop()
	} else {
		w.timer.Reset(w.limit)
	}
}
