package deadline

import (
	"context"
	"errors"
	"time"
)

// The limits that apply where the caller gives no deadline.
const (
	Probe   = 2 * time.Second
	Unmount = 30 * time.Second
)

// Silence is how long a server must have answered nothing to count as hung, and LastMountSilence how long before a
// FUSE daemon loses its last mount. Only Shorten changes them.
var (
	Silence          = 10 * time.Second
	LastMountSilence = 2 * time.Minute
)

// Shorten is for tests, which call it before anything else of the library.
func Shorten(silence, lastMountSilence time.Duration) {
	Silence, LastMountSilence = silence, lastMountSilence
}

// Default gives ctx the limit, unless it has a deadline of its own.
func Default(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if _, has := ctx.Deadline(); has {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, limit)
}

// Share returns limit, cut to a third of the time that ctx has left, so that the steps after this one fit too.
func Share(ctx context.Context, limit time.Duration) time.Duration {
	if end, has := ctx.Deadline(); has {
		return min(limit, time.Until(end)/3)
	}
	return limit
}

// Passed reports whether err says that a deadline ran out.
func Passed(err error) bool { return errors.Is(err, context.DeadlineExceeded) }

// Backoff paces retries. The zero value is ready for use, and its time starts at the first Wait.
type Backoff struct {
	since time.Time
	share time.Duration
}

const (
	shortestPause = 200 * time.Microsecond
	longestPause  = 200 * time.Millisecond
)

// Wait pauses before a retry. It reports false, at once, when the retries have taken their Share of limit.
func (b *Backoff) Wait(ctx context.Context, limit time.Duration) bool {
	if b.since.IsZero() {
		b.since, b.share = time.Now(), Share(ctx, time.Hour)
	}
	spent := time.Since(b.since)
	return spent < min(limit, b.share) && Sleep(ctx, min(max(spent, shortestPause), longestPause))
}

// Sleep pauses, and reports false if ctx ended first.
func Sleep(ctx context.Context, pause time.Duration) bool {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
