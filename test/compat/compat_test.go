//go:build linux

// Package compat_test checks that a stock kubelet's code and ours each clean up what the other set up,
// as after an upgrade or a rollback.
package compat_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/test/kubelets"
)

func TestMain(m *testing.M) { scratchnode.Main(m) }

func bothWays(t *testing.T, test func(t *testing.T, first, second kubelets.Kubelet)) {
	t.Run("upgrade", func(t *testing.T) { test(t, kubelets.Stock(), kubelets.Unstick()) })
	t.Run("rollback", func(t *testing.T) { test(t, kubelets.Unstick(), kubelets.Stock()) })
}

func TestSubpaths(t *testing.T) {
	bothWays(t, func(t *testing.T, first, second kubelets.Kubelet) {
		for _, name := range []string{"sub", "file"} {
			node := scratchnode.NewNode(t)
			pod := node.Pod()
			volume := node.Fill(node.Tmpfs(pod, "volumes", "kubernetes.io~nfs", "data"), "sub/table", "file")
			target, err := first.PrepareSubpath(pod, volume, name)
			require.NoError(t, err)

			again, err := second.PrepareSubpath(pod, volume, name)
			require.NoError(t, err)
			assert.Equal(t, target, again)
			node.RequireMounted(1, target)
			require.NoError(t, second.Subpaths.CleanSubPaths(pod, "data"))

			node.RequireGone(filepath.Join(pod, "volume-subpaths"))
			node.RequireIntact(volume)
		}
	})
}

func TestBlockVolumes(t *testing.T) {
	bothWays(t, func(t *testing.T, first, second kubelets.Kubelet) {
		node := scratchnode.NewNode(t)
		block, device := kubelets.NewBlockVolume(node.Root, node.Pod()), node.Device(1)
		require.NoError(t, first.MapBlock(block, device))

		require.NoError(t, second.MapBlock(block, device))
		assert.Len(t, node.PodLoops(), 1)
		require.NoError(t, second.UnmapBlock(block))

		node.RequireGone(block.MapFile())
		assert.Empty(t, node.PodLoops())
	})
}

func TestTheLayoutOnDiskIsTheSame(t *testing.T) {
	layout := func(k kubelets.Kubelet) map[string]fs.FileMode {
		node := scratchnode.NewNode(t)
		pod := node.Mkdir(node.Root, "pods", "5d0c8e41-7a92-4b3f-8c16-e2f4a9b7d305") // the same on both nodes
		volume := node.Fill(node.Tmpfs(pod, "volumes", "kubernetes.io~nfs", "data"), "file")
		require.NoError(t, k.Subpaths.SafeMakeDir("a/b", volume, 0o770|fs.ModeSetgid))
		_, err := k.PrepareSubpath(pod, volume, "a/b")
		require.NoError(t, err)
		require.NoError(t, k.MapBlock(kubelets.NewBlockVolume(node.Root, pod), node.Device(1)))
		modes := map[string]fs.FileMode{}
		require.NoError(t, filepath.Walk(node.Root, func(path string, info os.FileInfo, err error) error {
			if err == nil {
				modes[strings.TrimPrefix(path, node.Root)] = info.Mode()
			}
			return err
		}))
		return modes
	}
	assert.Equal(t, layout(kubelets.Stock()), layout(kubelets.Unstick()))
}
