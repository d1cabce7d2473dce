package testengine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/unstick/unstick/internal/sys/deadline"
)

// Clock is the real time, plus the waits that it has jumped over. There is one, since only a whole process can be idle.
var Clock = &SkippingClock{timers: map[*timer]bool{}}

// SkippingClock is the type of Clock. Outside SkippingWaits its contexts and timers are the standard library's.
type SkippingClock struct {
	mu       sync.Mutex
	skipping bool
	skipped  time.Duration
	// timers holds those that were set while skipping, and have neither fired nor been stopped.
	timers map[*timer]bool
	// changes counts the timers that were set, and those that have ended.
	changes atomic.Int64
}

type timer struct {
	due  time.Time
	real *time.Timer
}

// Now implements deadline.Clock.
func (c *SkippingClock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Now().Add(c.skipped)
}

// Since returns the time that has passed on this clock.
func (c *SkippingClock) Since(then time.Time) time.Duration { return c.Now().Sub(then) }

// AfterFunc implements deadline.Clock.
func (c *SkippingClock) AfterFunc(pause time.Duration, f func()) (stop func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.skipping {
		return time.AfterFunc(pause, f).Stop
	}
	t := &timer{due: time.Now().Add(c.skipped + pause)}
	stop = func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.timers, t)
		c.changes.Add(1)
		return t.real.Stop()
	}
	c.timers[t], t.real = true, time.AfterFunc(pause, func() { stop(); f() })
	c.changes.Add(1)
	return stop
}

// WithTimeout implements deadline.Clock.
func (c *SkippingClock) WithTimeout(parent context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	c.mu.Lock()
	skipping := c.skipping
	c.mu.Unlock()
	if !skipping || limit <= 0 {
		return context.WithTimeout(parent, limit)
	}
	inner, cancel := context.WithCancelCause(parent)
	ctx := &timeoutContext{Context: inner, clock: c, due: c.Now().Add(limit), done: make(chan struct{})}
	stop := c.AfterFunc(limit, func() { cancel(context.DeadlineExceeded) })
	context.AfterFunc(inner, func() { stop(); close(ctx.done) })
	return ctx, func() { cancel(nil) }
}

// timeoutContext has a channel of its own. With that of the inner context, its children would take their error from
// that one, which only knows how to be canceled.
type timeoutContext struct {
	context.Context
	clock *SkippingClock
	due   time.Time
	done  chan struct{}
}

func (ctx *timeoutContext) Done() <-chan struct{} { return ctx.done }

func (ctx *timeoutContext) Err() error {
	if errors.Is(context.Cause(ctx.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return ctx.Context.Err()
}

// Deadline is in real time, as any context's is, so it comes closer with each jump.
func (ctx *timeoutContext) Deadline() (time.Time, bool) {
	own := time.Now().Add(-ctx.clock.Since(ctx.due))
	if parents, has := ctx.Context.Deadline(); has && parents.Before(own) {
		return parents, true
	}
	return own, true
}

func (c *SkippingClock) setSkipping(skipping bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.skipping = skipping
}

// skipWhileIdle jumps whenever the process is idle, until stop is called.
func (c *SkippingClock) skipWhileIdle() (stop func()) {
	c.setSkipping(true)
	var stopped atomic.Bool
	skipper := deadline.Go(func() {
		// A look stops the world, so it comes less often while there is work.
		const shortest, longest = time.Millisecond, 16 * time.Millisecond
		for pause := shortest; !stopped.Load(); pause = min(2*pause, longest) {
			time.Sleep(pause)
			changes := c.changes.Load()
			// Twice, since a system call may return between the look at the goroutines and that at the threads.
			if isIdle() && isIdle() { //nolint:staticcheck // the two calls see different moments
				c.jump(changes)
				pause = shortest / 2
			}
		}
	})
	return func() {
		stopped.Store(true)
		skipper.Wait()
		c.setSkipping(false)
	}
}

// jump moves the clock on to the first timer that is due, unless the timers have changed, and so may have set off work.
func (c *SkippingClock) jump(changes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.timers) == 0 || c.changes.Load() != changes {
		return
	}
	first := slices.MinFunc(slices.Collect(maps.Keys(c.timers)), func(a, b *timer) int { return a.due.Compare(b.due) })
	c.skipped = max(c.skipped, time.Until(first.due))
	for t := range c.timers {
		if t.real.Stop() {
			t.real.Reset(time.Until(t.due) - c.skipped)
		}
	}
}
