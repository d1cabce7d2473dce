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

const (
	// Silence is how long a server must have answered nothing to count as hung.
	Silence = 10 * time.Second
	// LastMountSilence is how long a FUSE daemon must have answered nothing to lose its last mount.
	LastMountSilence = 2 * time.Minute
)

// WithDefaultTimeout gives ctx the limit, unless it has a deadline of its own.
func (g *Guard) WithDefaultTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if _, has := ctx.Deadline(); has {
		return context.WithCancel(ctx)
	}
	return g.WithTimeout(ctx, limit)
}

// Left returns the time to the context's deadline, and whether it has one.
func Left(ctx context.Context) (left time.Duration, limited bool) {
	if end, has := ctx.Deadline(); has {
		return time.Until(end), true
	}
	return 0, false
}

// Share returns limit, cut to a third of the time that ctx has left, so that the steps after this one fit too.
func Share(ctx context.Context, limit time.Duration) time.Duration {
	if left, limited := Left(ctx); limited {
		return min(limit, left/3)
	}
	return limit
}

// Passed reports whether err says that a deadline ran out.
func Passed(err error) bool { return errors.Is(err, context.DeadlineExceeded) }
