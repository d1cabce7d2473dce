package testengine_test

import (
	"context"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/testutil/testengine"
)

func TestAnIdleWaitIsSkippedWithItsWholeTime(t *testing.T) {
	began := testengine.Clock.Now()

	err := testengine.SkippingWaits(func() error {
		limited, cancel := testengine.Clock.WithTimeout(t.Context(), 24*time.Hour)
		defer cancel()
		child, cancel := context.WithCancel(limited)
		defer cancel()
		<-child.Done()
		left, _ := deadline.Left(child)
		assert.LessOrEqual(t, left, time.Duration(0))
		return child.Err()
	})

	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.GreaterOrEqual(t, testengine.Clock.Since(began), 24*time.Hour)
}

func TestWhatIsSlowButAliveHoldsTheClockBack(t *testing.T) {
	const slow = 100 * time.Millisecond
	for name, work := range map[string]func() error{
		"a system call": func() error {
			for end := time.Now().Add(slow); time.Now().Before(end); {
				_, _ = unix.Poll(nil, int(slow.Milliseconds())) // a signal may cut it short
			}
			return nil
		},
		"a child": func() error { return exec.Command("sleep", "0.1").Run() },
		"a computation": func() error {
			for end := time.Now().Add(slow); time.Now().Before(end); {
				continue
			}
			return nil
		},
	} {
		assert.NoError(t, testengine.SkippingWaits(func() error {
			guard := deadline.NewGuard(testengine.Clock)
			ctx, cancel := guard.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			return guard.Run(ctx, "test", name, work)
		}), name)
	}
}
