package deadline_test

import (
	"context"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/sys/deadline"
)

// abandon starts a call that blocks until release is closed, and gives up on it.
func abandon(t *testing.T, guard *deadline.Guard, key string, release chan struct{}) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	_, err := deadline.Ask(ctx, guard, "test", key, func() (string, error) {
		cancel()
		<-release
		return "stale", nil
	})
	require.ErrorIs(t, err, context.Canceled)
}

func TestARetryWaitsBehindABlockedCallAndGetsAFreshAnswer(t *testing.T) {
	guard := deadline.NewGuard(deadline.RealClock{})
	release := make(chan struct{})
	abandon(t, guard, "mount", release)
	var runs atomic.Int32
	fresh := func() (string, error) { runs.Add(1); return "fresh", nil }

	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err := deadline.Ask(ctx, guard, "test", "mount", fresh)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Zero(t, runs.Load())
	assert.Positive(t, guard.BlockedFor("test", "mount"))

	time.AfterFunc(time.Millisecond, func() { close(release) })
	answer, err := deadline.Ask(t.Context(), guard, "test", "mount", fresh)
	require.NoError(t, err)
	assert.Equal(t, "fresh", answer)
}

func TestBlockedCallsDoNotHoldUpAnotherKey(t *testing.T) {
	guard := deadline.NewGuard(deadline.RealClock{})
	release := make(chan struct{})
	defer close(release)
	for i := range 2000 {
		abandon(t, guard, strconv.Itoa(i), release)
	}

	answer, err := deadline.Ask(t.Context(), guard, "test", "one more", func() (string, error) { return "answer", nil })

	require.NoError(t, err)
	assert.Equal(t, "answer", answer)
}

func TestACallThatEndsItsGoroutineIsNoSuccess(t *testing.T) {
	guard := deadline.NewGuard(deadline.RealClock{})
	_, err := deadline.Ask(t.Context(), guard, "test", "key", func() (string, error) { runtime.Goexit(); return "", nil })
	assert.Error(t, err)
}

func TestAPanicReachesTheCallerAfterTheOtherVisitsHaveEnded(t *testing.T) {
	var visited atomic.Int32
	assert.PanicsWithValue(t, "bug", func() {
		deadline.Each([]int{0, 1, 2, 3}, 2, func(i int) {
			if i == 0 {
				panic("bug")
			}
			visited.Add(1)
		})
	})
	assert.EqualValues(t, 3, visited.Load())
}
