package reconstruct_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/volumepathhandler"
)

func TestAfterAReleaseTheStockTeardownFinishes(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod, tree := node.Pod(), node.HostDir("db")
	submount := node.Fill(node.Tmpfs(tree, "submount"), "db")
	scratch := node.Fill(node.PodVolume(pod, "empty-dir", "scratch"), "own", "covered/own")
	node.DeadFUSE(scratch, "deep/down/bucket")
	node.RecursiveBind(tree, scratch, "tree")
	node.Tmpfs(scratch, "covered")
	node.Write("in the way of an eviction", scratch, "blocked/file")
	node.RecursiveBind(tree, scratch, "blocked")
	memory := node.Fill(node.Tmpfs(node.PodVolume(pod, "empty-dir", "memory")), "own")
	node.Bind(tree, memory, "data")
	replaced := node.Bind(tree, node.PodVolume(pod, "empty-dir", "replaced"))
	share := node.DeadFUSE(node.PodVolume(pod, "nfs", "share")).Path
	dead := node.DeadFUSE(node.CSIVolume(pod, "dead")).Path
	stacked := node.Tmpfs(node.Tmpfs(node.CSIVolume(pod, "stacked")))
	healthy := node.Tmpfs(node.CSIVolume(pod, "healthy"))
	subPath := node.Bind(tree, pod, "volume-subpaths/healthy/app/0")
	others := node.MountsOutside(pod)

	plan := planRelease(t, node, pod)
	require.NoError(t, plan.Apply(t.Context()))

	require.Empty(t, plan.Kept)
	require.Equal(t, others, node.MountsOutside(pod))
	require.Len(t, node.Mounts(pod), 2)
	node.RequireMounted(1, healthy)
	node.RequireIntact(scratch, memory)
	node.RequireGone(subPath)
	for _, target := range []string{dead, stacked} {
		require.DirExists(t, target)
		require.FileExists(t, filepath.Join(target, "../vol_data.json"))
	}

	// What the kubelet and a driver do next.
	require.NoError(t, unix.Unmount(memory, 0))
	for _, dir := range []string{scratch, memory, replaced} {
		require.NoError(t, os.RemoveAll(dir))
	}
	for _, target := range []string{share, dead, stacked, healthy} {
		require.NoError(t, mount.CleanupMountPoint(target, mount.New(""), true))
		node.RequireGone(target)
	}
	node.RequireIntact(tree, submount)
}

func TestReleaseNeverReachesIntoSomebodyElsesMount(t *testing.T) {
	for name, volume := range map[string]func(*scratchnode.Node, string) string{
		"a host's tmpfs bound over an emptyDir": func(node *scratchnode.Node, pod string) string { return node.PodVolume(pod, "empty-dir", "scratch") },
		"a CSI volume with a child":             func(node *scratchnode.Node, pod string) string { return node.CSIVolume(pod, "pv") },
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			pod, host := node.Pod(), node.Tmpfs(node.Host, "memory")
			child := node.Fill(node.Tmpfs(host, "child"), "db")
			node.RecursiveBind(host, volume(node, pod))

			require.NoError(t, planRelease(t, node, pod).Apply(t.Context()))

			require.Empty(t, node.Mounts(pod))
			node.RequireMounted(1, child)
			node.RequireIntact(child)
		})
	}
}

func TestReleaseKeepsOtherPodsBehindABindOfTheKubeletRoot(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod, neighbour := node.Pod(), node.Pod()
	secret := node.Fill(node.Tmpfs(node.PodVolume(neighbour, "secret", "token")), "key")
	node.RecursiveBind(node.Root, node.PodVolume(pod, "empty-dir", "scratch"), "kubelet")
	require.Empty(t, scanPod(t, node, neighbour).Obstacles)

	require.NoError(t, planRelease(t, node, pod).Apply(t.Context()))

	require.Empty(t, node.Mounts(pod))
	node.RequireIntact(secret)
}

func TestReleaseTakesHiddenMounts(t *testing.T) {
	node := scratchnode.NewNode(t, scratchnode.PrivateRoot)
	pod, host := node.Pod(), node.HostDir("db")
	node.Bind(host, node.Tmpfs(node.PodVolume(pod, "secret", "token")), "inside")
	node.Bind(host, node.PodVolume(pod, "empty-dir", "scratch"), "data")
	node.Bind(host, node.CSIVolume(pod, "pv"))
	node.Bind(host, pod, "volume-subpaths/pv/app/0")
	node.HideMounts()

	require.NoError(t, planRelease(t, node, pod).Apply(t.Context()))

	require.Empty(t, node.Mounts(pod))
	node.RequireIntact(host)
}

func TestReleaseFollowsNoSymlinkThatWasSwappedIn(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod, host := node.Pod(), node.HostDir()
	victim := node.Fill(node.Tmpfs(host, "bucket"), "db")
	scratch := node.PodVolume(pod, "empty-dir", "scratch")
	node.DeadFUSE(scratch, "dir/bucket")
	plan := planRelease(t, node, pod)
	require.NoError(t, os.Rename(filepath.Join(scratch, "dir"), filepath.Join(scratch, "moved")))
	node.Symlink(host, scratch, "dir")

	require.Error(t, plan.Apply(t.Context()))

	node.RequireIntact(victim)
}

func TestReleaseLeavesAVolumeThatItsDriverMountedAgain(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	target := node.DeadFUSE(node.CSIVolume(pod, "pv")).Path
	plan := planRelease(t, node, pod)
	require.NoError(t, unix.Unmount(target, 0))
	node.HealthyFUSE(target)

	require.Error(t, plan.Apply(t.Context()))

	node.RequireMounted(1, target)
}

func TestAPlanStopsAtAPodThatHasStartedAgain(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.UniquePod()
	scratch := node.Fill(node.PodVolume(pod, "empty-dir", "scratch"), "own")
	bucket := node.DeadFUSE(scratch, "bucket").Path
	plans := []*reconstruct.Plan{planRelease(t, node, pod), scan(t, node).PlanRemoval([]types.UID{uidOf(pod)})}
	node.RunIn(pod)

	for _, plan := range plans {
		require.ErrorContains(t, plan.Apply(t.Context()), "has processes now")
	}

	require.Empty(t, scan(t, node).PlanRemoval([]types.UID{uidOf(pod)}).Steps)
	node.RequireMounted(1, bucket)
	node.RequireIntact(scratch)
}

func TestReleaseDetachesOnlyThePodsLeakedLoops(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod, neighbour, device := node.Pod(), node.Pod(), node.Device(1)
	intact := node.LocalBlock(pod, "intact", node.Device(1))
	node.LocalBlock(pod, "shared", device)
	theirs := node.LocalBlock(neighbour, "shared", device)
	require.NoError(t, os.Remove(device))
	// One that this library attached is known even without its path.
	stamped := node.BindFile(node.Device(1), node.Root, "plugins/kubernetes.io~local-volume/volumeDevices/stamped", filepath.Base(pod))
	_, err := volumepathhandler.NewBlockVolumePathHandler().AttachFileDevice(stamped)
	require.NoError(t, err)
	require.NoError(t, unix.Unmount(stamped, unix.MNT_DETACH))
	require.NoError(t, os.Remove(stamped))

	require.NoError(t, planRelease(t, node, pod).Apply(t.Context()))

	require.ElementsMatch(t, []scratchnode.Loop{
		{Device: intact.Loop, Backing: intact.Map}, {Device: theirs.Loop, Backing: theirs.Map + " (deleted)"},
	}, node.PodLoops())
}
