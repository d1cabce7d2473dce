package reconstruct_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct"
)

// CSI migration gives these names to inline Azure and vSphere disks.
var namesWithSlashes = []string{
	"/subscriptions/0/resourceGroups/1/providers/Microsoft.Compute/disks/2",
	"csi.vsphere.vmware.com-[datastore1] kubevols/disk.vmdk",
	"csi.vsphere.vmware.com-[datastore1] kubevols/1/2",
}

func TestAVolumeWithSlashesInItsNameKeepsItsSubPaths(t *testing.T) {
	for _, name := range namesWithSlashes {
		node := scratchnode.NewNode(t)
		pod, data := node.Pod(), node.HostDir("db")
		target := node.Bind(data, node.Driver("disk.csi.azure.com").Target(pod, name))
		subPaths := []string{node.Bind(data, pod, "volume-subpaths", name, "7/0"), node.BindFile(filepath.Join(data, "db"), pod, "volume-subpaths", name, "app/1")}

		found := scanPod(t, node, pod)
		require.Len(t, found.Volumes, 1, name)
		require.Equal(t, subPaths, found.Volumes[0].SubPaths)
		require.Empty(t, found.Obstacles)

		require.NoError(t, planRelease(t, node, pod).Apply(t.Context()))
		require.Len(t, node.Mounts(pod), 1)

		node.Run("umount", target)
		node.Bind(data, subPaths[0])
		plan := planRemoval(t, node, pod)
		require.Empty(t, plan.Kept)
		require.NoError(t, plan.Apply(t.Context()))
		node.RequireGone(pod)
		node.RequireIntact(data)
	}
}

func TestFilesOnTheWayToADeepSubPathAreKept(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	dirs := []string{
		node.Fill(node.Mkdir(pod, "volume-subpaths/subscriptions/a/disks/d/app/0"), "log"),
		node.Fill(node.Mkdir(pod, "volume-subpaths/subscriptions/a/disks/e"), "notes"),
	}

	plan := planRemoval(t, node, pod)
	require.NoError(t, plan.Apply(t.Context()))

	require.Len(t, plan.Kept, 2)
	node.RequireIntact(dirs...)
}

func TestAVolumeWithSlashesIsFoundWhereAnOldKubeletStagedIt(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod, name := node.Pod(), namesWithSlashes[0]
	staged := node.Tmpfs(node.Root, "plugins/kubernetes.io/csi/pv", name, "globalmount")
	node.Mkdir(node.Driver("disk.csi.azure.com").Target(pod, name))

	found := scan(t, node)

	require.Equal(t, staged, found.Pods[0].Volumes[0].Staged)
	require.Len(t, found.Staged, 1)
	require.Len(t, planRemoval(t, node, pod).Kept, 1)
	require.NoError(t, found.PlanRemoval([]types.UID{uidOf(pod)}, reconstruct.BypassDriver()).Apply(t.Context()))
	node.RequireGone(filepath.Dir(staged))
	require.Empty(t, scan(t, node).Staged)
}
