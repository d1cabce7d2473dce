package deadline

import (
	"context"
	"time"
)

// Clock is the time by which limits run out. A test's clock may jump ahead, so a Now is only
// compared with another Now, and the time that a context has left comes from Left.
type Clock interface {
	Now() time.Time
	// WithTimeout and AfterFunc are those of the packages context and time.
	WithTimeout(context.Context, time.Duration) (context.Context, context.CancelFunc)
	AfterFunc(time.Duration, func()) (stop func() bool)
}

// RealClock is the machine's time.
type RealClock struct{}

// Now implements Clock.
func (RealClock) Now() time.Time { return time.Now() }

// WithTimeout implements Clock.
func (RealClock) WithTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, limit)
}

// AfterFunc implements Clock.
func (RealClock) AfterFunc(pause time.Duration, f func()) func() bool {
	return time.AfterFunc(pause, f).Stop
}

// Since returns the time that has passed on the guard's clock.
func (g *Guard) Since(then time.Time) time.Duration { return g.Now().Sub(then) }

// Sleep pauses, and reports false if ctx ended first.
func (g *Guard) Sleep(ctx context.Context, pause time.Duration) bool {
	paused, cancel := g.WithTimeout(ctx, pause)
	defer cancel()
	<-paused.Done()
	return ctx.Err() == nil
}

// Backoff paces retries. Its time starts at the first Wait.
type Backoff struct {
	guard *Guard
	since time.Time
	share time.Duration
}

// Backoff returns the pacing for one series of retries.
func (g *Guard) Backoff() Backoff { return Backoff{guard: g} }

// Wait pauses before a retry. It reports false, at once, when the retries have taken their Share of limit.
func (b *Backoff) Wait(ctx context.Context, limit time.Duration) bool {
	const shortest, longest = 200 * time.Microsecond, 200 * time.Millisecond
	if b.since.IsZero() {
		b.since, b.share = b.guard.Now(), Share(ctx, time.Hour)
	}
	spent := b.guard.Since(b.since)
	return spent < min(limit, b.share) && b.guard.Sleep(ctx, min(max(spent, shortest), longest))
}
