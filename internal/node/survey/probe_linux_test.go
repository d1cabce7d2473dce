package survey

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestMain(m *testing.M) { scratchnode.Main(m) }

// A FUSE server gives the answers of an evicted client, since a real one needs a cluster.
func TestARefusalMeansDeathOnlyOnCephFS(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.ErringFUSE(unix.EACCES, node.CSIVolume(node.Pod(), "pv")).Path
	found, err := Take(t.Context(), engine.Default(), node.Root, Options{})
	require.NoError(t, err)
	point := found.Points[path]
	require.False(t, point.Broken())

	point.Top().Type = "ceph"
	found.probeBinds(t.Context(), []*Point{point})

	require.True(t, point.Dead())
}
