package mountutil_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

func TestADaemonThatIgnoresReadOnlyIsUnmounted(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.MountPoint()

	err := mountutil.EnsureMounted(t.Context(), nil, mountutil.Spec{
		Source: "bucket", Target: path, FSType: "fuse", Options: []string{"ro"},
		Mount: func(context.Context) error { node.HealthyFUSE(path); return nil },
	})

	require.ErrorContains(t, err, "pass ro to the daemon")
	node.RequireMounted(0, path)
}
