package deadline_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/sys/deadline"
)

func TestWorkThatBlocksIsAbandonedAndRetriesBlockNoMore(t *testing.T) {
	guard := deadline.NewGuard(deadline.RealClock{})
	started, release := make(chan context.Context, 3), make(chan struct{})
	defer close(release)

	for range cap(started) {
		abandoned, err := guard.Supervise(t.Context(), "step", "path", 100*time.Millisecond, func(ctx context.Context) error {
			started <- ctx
			<-release
			return nil
		})
		require.True(t, abandoned)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, deadline.ErrAbandoned)
	}

	require.Len(t, started, 1)
	assert.Error(t, (<-started).Err(), "work that wakes up must find its context ended")
}

func TestTimeInAGuardedCallIsNotHeldAgainstTheWork(t *testing.T) {
	guard := deadline.NewGuard(deadline.RealClock{})
	const limit = 500 * time.Millisecond
	own := errors.New("the work's own error")

	abandoned, err := guard.Supervise(t.Context(), "step", "path", limit, func(ctx context.Context) error {
		return guard.Run(ctx, "deletion", "path", func() error {
			time.Sleep(2 * limit)
			return own
		})
	})

	assert.False(t, abandoned)
	assert.Equal(t, own, err)
}
