package subpath_test

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The subtests only wait, so they run side by side.
func TestAVolumeThatGivesNoAnswerIsToldFromASlowOne(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for the limit on silence")
	}
	newShare := func(t *testing.T) *pod {
		t.Parallel()
		p := newPod(t)
		p.volume = filepath.Join(p.dir, "volumes", "kubernetes.io~nfs", "share")
		return p
	}
	t.Run("hung", func(t *testing.T) {
		p := newShare(t)
		p.HungFUSE(p.volume)

		_, _, err := p.PrepareSafeSubpath(p.request("dir"))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, p.volume)
		require.ErrorIs(t, p.SafeMakeDir("dir", p.volume, 0o755), context.DeadlineExceeded)

		p.clean()
	})
	t.Run("slow", func(t *testing.T) {
		p := newShare(t)
		// Its lookups together take longer than the limit.
		p.SlowFUSE(4*time.Second, p.volume)

		p.RequireMounted(1, p.prepare("dir1/dir2/dir3"))
	})
}
