package mountutil_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/internal/testutil/testengine"
	"github.com/unstick/unstick/mountutil"
)

func TestMain(m *testing.M) {
	// So that one call takes a hung mount. The promises' tests have the real limit.
	testengine.Install(engine.Config{LastMountSilence: time.Second})
	scratchnode.Main(m)
}

// withEachMounter runs a test with our mounter, with a driver's wrapper around it, and with upstream's.
func withEachMounter(t *testing.T, test func(t *testing.T, mounter mountutil.Interface)) {
	t.Helper()
	t.Run("ours", func(t *testing.T) { test(t, mountutil.New("")) })
	t.Run("wrapped", func(t *testing.T) { test(t, &scratchnode.Recorder{Interface: mountutil.New("")}) })
	t.Run("upstream", func(t *testing.T) { test(t, mount.New("")) })
}

// cleanUp also requires that no mount outside path has changed.
func cleanUp(t *testing.T, node *scratchnode.Node, path string, mounter mountutil.Interface) {
	t.Helper()
	others := node.MountsOutside(path)
	require.NoError(t, mountutil.CleanupMountPoint(path, mounter, false))
	node.RequireGone(path)
	require.Equal(t, others, node.MountsOutside(path))
}

// soon is for a call that is meant to run out of patience.
func soon(t *testing.T) context.Context { return within(t, 1500*time.Millisecond) }

// within also shortens the probes, which take a third of the time that is left.
func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := testengine.Clock.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}
