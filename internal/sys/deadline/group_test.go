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
func abandon(t *testing.T, group *deadline.Group[string], key string, release chan struct{}) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	_, err := group.Do(ctx, key, func() (string, error) {
		cancel()
		<-release
		return "stale", nil
	})
	require.ErrorIs(t, err, context.Canceled)
}

func TestARetryWaitsBehindABlockedCallAndGetsAFreshAnswer(t *testing.T) {
	group := deadline.Group[string]{ReadOnly: true}
	release := make(chan struct{})
	abandon(t, &group, "mount", release)
	var runs atomic.Int32
	fresh := func() (string, error) { runs.Add(1); return "fresh", nil }

	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err := group.Do(ctx, "mount", fresh)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Zero(t, runs.Load())
	assert.Positive(t, group.BlockedFor("mount"))

	time.AfterFunc(time.Millisecond, func() { close(release) })
	answer, err := group.Do(t.Context(), "mount", fresh)
	require.NoError(t, err)
	assert.Equal(t, "fresh", answer)
}

func TestBlockedCallsDoNotHoldUpAnotherKey(t *testing.T) {
	var group deadline.Group[string]
	release := make(chan struct{})
	defer close(release)
	for i := range 2000 {
		abandon(t, &group, strconv.Itoa(i), release)
	}

	answer, err := group.Do(t.Context(), "one more", func() (string, error) { return "answer", nil })

	require.NoError(t, err)
	assert.Equal(t, "answer", answer)
}

func TestACallThatEndsItsGoroutineIsNoSuccess(t *testing.T) {
	var group deadline.Group[string]
	_, err := group.Do(t.Context(), "key", func() (string, error) { runtime.Goexit(); return "", nil })
	assert.Error(t, err)
}
