package reconstruct_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct"
)

func TestScanFindsEveryKindOfVolume(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	var want []reconstruct.Volume
	expect := func(plugin, name, path string, state reconstruct.State, staged string) {
		want = append(want, reconstruct.Volume{Name: name, Plugin: "kubernetes.io/" + plugin, Path: path, State: state, Staged: staged})
	}
	staged := node.Tmpfs(node.CSIStaged("pv"))
	expect("csi", "pv", node.Bind(staged, node.CSIVolume(pod, "pv")), reconstruct.Mounted, staged)
	want[0].Driver = scratchnode.CSIDriver
	want[0].SubPaths = []string{node.Bind(node.Mkdir(staged, "logs"), pod, "volume-subpaths/pv/app/0")}
	for plugin, dir := range map[string]string{"iscsi": "iface-default/10.0.0.1:3260-iqn.a-lun-0", "fc": "5006-lun-1", "local-volume": "mounts/disk"} {
		staged := node.Tmpfs(node.Root, "plugins/kubernetes.io", plugin, dir)
		expect(plugin, "disk", node.Bind(staged, node.PodVolume(pod, plugin, "disk")), reconstruct.Mounted, staged)
	}
	for _, plugin := range []string{"secret", "projected", "downward-api", "empty-dir", "unheard-of"} {
		expect(plugin, "memory", node.Tmpfs(node.PodVolume(pod, plugin, "memory")), reconstruct.Mounted, "")
	}
	for _, plugin := range []string{"configmap", "empty-dir"} {
		expect(plugin, "files", node.Fill(node.PodVolume(pod, plugin, "files"), "a"), reconstruct.Plain, "")
	}
	expect("nfs", "share", node.HealthyFUSE(node.PodVolume(pod, "nfs", "share")).Path, reconstruct.Mounted, "")
	before := node.Mounts(node.Base)

	whole, partial := scan(t, node), scan(t, node, reconstruct.OnlyPods(uidOf(pod)))

	require.ElementsMatch(t, want, whole.Pods[0].Volumes)
	require.Empty(t, whole.Pods[0].Obstacles)
	require.Equal(t, whole.Pods, partial.Pods)
	require.Len(t, whole.Staged, 4)
	for _, staged := range whole.Staged {
		require.Equal(t, reconstruct.Mounted, staged.State)
		require.Equal(t, []types.UID{uidOf(pod)}, staged.Pods)
	}
	require.Equal(t, before, node.Mounts(node.Base))
}

func TestScanCallsACSIVolumeUncertain(t *testing.T) {
	mounted := func(damage func(metadata string) error) func(*scratchnode.Node, string) {
		return func(node *scratchnode.Node, mount string) {
			node.Tmpfs(mount)
			node.Must(damage(filepath.Join(mount, "../vol_data.json")))
		}
	}
	resize := func(size int64) func(string) error { return func(file string) error { return os.Truncate(file, size) } }
	for reason, prepare := range map[string]func(node *scratchnode.Node, mount string){
		"nothing is mounted":       func(*scratchnode.Node, string) {},
		"mount point is missing":   func(node *scratchnode.Node, mount string) { node.Must(os.Remove(mount)) },
		"holds data and no mount":  func(node *scratchnode.Node, mount string) { node.Write("data", mount, "log") },
		"dead":                     func(node *scratchnode.Node, mount string) { node.DeadFUSE(mount) },
		"hung":                     func(node *scratchnode.Node, mount string) { node.HungFUSE(mount) },
		"could not be asked":       func(node *scratchnode.Node, mount string) { node.ForeignFUSE(mount) },
		"vol_data.json is missing": mounted(os.Remove),
		"it is empty":              mounted(resize(0)),
		"cut short":                mounted(resize(20)),
		"larger than 1 MB":         mounted(resize(1 << 40)),
		"not a regular file": mounted(func(file string) error {
			_ = os.Remove(file) // or Mkfifo fails
			return unix.Mkfifo(file, 0o600)
		}),
	} {
		t.Run(reason, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			pod := node.Pod()
			prepare(node, node.CSIVolume(pod, "broken"))
			node.Tmpfs(node.CSIVolume(pod, "sound"))

			found := scanPod(t, node, pod)

			require.Equal(t, reconstruct.Uncertain, found.Volumes[0].State)
			require.Contains(t, found.Volumes[0].Reason, reason)
			require.Equal(t, reconstruct.Mounted, found.Volumes[1].State)
			require.Len(t, found.Obstacles, 1)
		})
	}
}

func TestScanAfterARebootTiesAVolumeToItsStagedDirectory(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	node.CSIVolume(pod, "pv")
	node.PodVolume(pod, "secret", "token")
	staged := node.CSIStaged("pv")

	found := scan(t, node)

	require.Equal(t, staged, found.Pods[0].Volumes[0].Staged)
	require.Equal(t, reconstruct.Uncertain, found.Pods[0].Volumes[1].State)
	require.Equal(t, []reconstruct.Staged{{
		Plugin: "kubernetes.io/csi", Driver: scratchnode.CSIDriver, Path: staged,
		State: reconstruct.Uncertain, Reason: "nothing is mounted there", Pods: []types.UID{uidOf(pod)},
	}}, found.Staged)
}

func TestScanKeepsTwoDirectoriesOfOneShareApart(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	used, unused := node.Bind(node.HostDir(), node.CSIStaged("used")), node.Bind(node.HostDir(), node.CSIStaged("unused"))
	mount := node.Bind(used, node.CSIVolume(pod, "used"))
	require.NoError(t, os.Remove(filepath.Join(mount, "../vol_data.json")))

	users := map[string][]types.UID{}
	for _, staged := range scan(t, node).Staged {
		users[staged.Path] = staged.Pods
	}

	require.Equal(t, map[string][]types.UID{used: {uidOf(pod)}, unused: {}}, users)
}

func TestScanNamesEachObstacle(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod, tree := node.Pod(), node.HostDir("db")
	node.Tmpfs(tree, "submount")
	scratch, memory := node.PodVolume(pod, "empty-dir", "scratch"), node.Tmpfs(node.PodVolume(pod, "empty-dir", "memory"))
	exposed := node.RecursiveBind(tree, scratch, "tree")
	replaced := node.Bind(node.HostDir("db"), node.PodVolume(pod, "empty-dir", "replaced"))
	readOnly := node.Mount("", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "", node.Bind(node.HostDir("db"), scratch, "ro"))
	type list = []reconstruct.ObstacleKind
	want := map[string]list{exposed: {"foreign"}, replaced: {"foreign"}, readOnly: {"foreign"}}
	want[node.DeadFUSE(scratch, "dead").Path] = list{"dead"}
	want[node.ErringFUSE(unix.EHOSTDOWN, memory, "erring").Path] = list{"dead"}
	want[node.Bind(node.HostDir("db"), memory, "data")] = list{"foreign"}
	want[node.BindFile(filepath.Join(tree, "db"), scratch, "file")] = list{"foreign"}
	want[node.Tmpfs(node.Tmpfs(pod, "volume-subpaths/scratch/app/0"))] = list{"stacked"}
	want[node.Tmpfs(node.Tmpfs(node.CSIVolume(pod, "pv")), "child")] = list{"foreign"}
	held := node.Tmpfs(node.PodVolume(pod, "nfs", "share"))
	want[held] = list{"held"}
	holder := node.Hold(scratchnode.SlaveNamespace, scratchnode.WorkingDirectory, held)

	found := scanPod(t, node, pod)

	require.Equal(t, want, kinds(found))
	for _, obstacle := range found.Obstacles {
		require.Equal(t, obstacle.Path == exposed || obstacle.Path == replaced, obstacle.DataAtRisk, obstacle.Path)
		if obstacle.Path == held {
			require.Equal(t, holder.PID, obstacle.Holders[0].PID)
		}
	}
}

func TestScanTellsHiddenMountsFromPropagatedCopies(t *testing.T) {
	t.Run("hidden", func(t *testing.T) {
		node := scratchnode.NewNode(t, scratchnode.PrivateRoot)
		pod := node.Pod()
		secret := node.Tmpfs(node.PodVolume(pod, "secret", "token"))
		node.HideMounts()

		found := scanPod(t, node, pod)

		require.Equal(t, map[string][]reconstruct.ObstacleKind{secret: {"hidden"}}, kinds(found))
		require.Equal(t, reconstruct.Uncertain, found.Volumes[0].State)
	})
	t.Run("copies", func(t *testing.T) {
		node := scratchnode.NewNode(t)
		node.HideMounts()
		node.Bind(node.Root, node.Base, "alias")
		pod := node.Pod()
		secret := node.Tmpfs(node.PodVolume(pod, "secret", "token"))
		require.Greater(t, len(node.Mounts(secret)), 1)

		require.Empty(t, scanPod(t, node, pod).Obstacles)
	})
	t.Run("through another view", func(t *testing.T) {
		node := scratchnode.NewNode(t, scratchnode.PrivateRoot)
		pod := node.Pod()
		secret := node.PodVolume(pod, "secret", "token")
		node.Tmpfs(node.Bind(node.Root, node.Base, "alias"), strings.TrimPrefix(secret, node.Root))

		require.Equal(t, map[string][]reconstruct.ObstacleKind{secret: {"hidden"}}, kinds(scanPod(t, node, pod)))
	})
}

func TestScanOfBlockVolumes(t *testing.T) {
	node := scratchnode.NewNode(t)
	sound, vanished, removed, unknown := node.Pod(), node.Pod(), node.Pod(), node.Pod()
	node.CSIBlock(sound, "csi", node.Device(1))
	node.LocalBlock(sound, "local", node.Device(1))
	device := node.Device(1)
	lost := node.LocalBlock(vanished, "vanished", device)
	require.NoError(t, os.Remove(device))
	outlived := node.LocalBlock(removed, "outlived", node.Device(1))
	require.NoError(t, os.RemoveAll(removed))
	pathless := node.LocalBlock(unknown, "pathless", node.Device(1))
	require.NoError(t, unix.Unmount(pathless.Map, unix.MNT_DETACH))

	found := scan(t, node)

	require.Empty(t, found.Pods[0].Obstacles)
	require.Len(t, found.Pods[0].Volumes, 2)
	for _, volume := range found.Pods[0].Volumes {
		require.True(t, volume.Block)
		require.Equal(t, reconstruct.Mounted, volume.State)
		require.NotEmpty(t, volume.Staged)
	}
	type byPath = map[string][]reconstruct.ObstacleKind
	require.Equal(t, byPath{lost.Link: {"uncertain"}, lost.Map: {"leaked-loop"}}, kinds(found.Pods[1]))
	require.Equal(t, byPath{outlived.Map: {"leaked-loop"}}, kinds(found.Pods[2]))
	// losetup keeps 63 bytes of the path, and so names this root only if the temporary directory's name is short.
	if len(node.Root+"/plugins/") < 63 {
		require.Equal(t, byPath{pathless.Link: {"uncertain"}, pathless.Map: {"leaked-loop"}}, kinds(found.Pods[3]))
		require.NotContains(t, found.Loops, pathless.Loop)
	} else {
		require.Contains(t, found.Loops, pathless.Loop)
	}
}

func TestABlockVolumeWithoutItsMapFileStillUsesItsStagedDirectory(t *testing.T) {
	for plugin, mapDevice := range map[string]func(*scratchnode.Node, string, string, string) scratchnode.Mapped{
		"local": (*scratchnode.Node).LocalBlock,
		"CSI":   (*scratchnode.Node).CSIBlock,
	} {
		t.Run(plugin, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			pod := node.Pod()
			mapped := mapDevice(node, pod, "pv", node.Device(1))
			require.NoError(t, unix.Unmount(mapped.Map, unix.MNT_DETACH))
			require.NoError(t, os.Remove(mapped.Map))

			found := scan(t, node)

			require.Len(t, found.Staged, 1)
			require.Equal(t, []types.UID{uidOf(pod)}, found.Staged[0].Pods)
			require.Equal(t, found.Staged[0].Path, found.Pods[0].Volumes[0].Staged)
			require.Equal(t, reconstruct.Uncertain, found.Pods[0].Volumes[0].State)
		})
	}
}

func TestScanFindsAPodsProcessesUnderEitherCgroupDriver(t *testing.T) {
	for version, hierarchy := range scratchnode.NewNode(t).Hierarchies() {
		for driver, path := range map[string]func(uid string) string{
			"cgroupfs": func(uid string) string { return "kubepods/burstable/pod" + uid + "/app" },
			"systemd": func(uid string) string {
				return "kubepods.slice/kubepods-pod" + strings.ReplaceAll(uid, "-", "_") + ".slice/cri-containerd-app.scope"
			},
		} {
			t.Run(version+" "+driver, func(t *testing.T) {
				node := scratchnode.NewNode(t)
				pod, idle := node.UniquePod(), node.UniquePod()
				join := node.Cgroup(hierarchy, path(filepath.Base(pod)))
				process := node.Hold(scratchnode.Here, scratchnode.Nothing, "")
				join(process.PID)

				found := scanPod(t, node, pod).Processes
				require.Len(t, found, 1)
				require.Equal(t, process.PID, found[0].PID)
				require.False(t, found[0].Killed)
				require.Empty(t, scanPod(t, node, idle).Processes)

				require.NoError(t, unix.Kill(process.PID, unix.SIGKILL))
				node.Eventually("a process that nobody has reaped no longer counts", func() bool { return len(scanPod(t, node, pod).Processes) == 0 })
			})
		}
	}
}

func TestScanGivesTheSameForAnySpellingOfTheRoot(t *testing.T) {
	node := scratchnode.NewNode(t)
	node.Root = node.Mkdir(node.Root, "odd name\nhere")
	node.DeadFUSE(node.EmptyDir(), "a b\nc")
	want := scan(t, node).Pods
	require.Len(t, want[0].Obstacles, 1)

	for _, root := range []string{node.Root + "/", "/" + node.Root + "//.", node.Symlink(node.Root, node.Base, "link"), node.Root + "/../odd name\nhere"} {
		found, err := reconstruct.Scan(t.Context(), root)
		require.NoError(t, err, root)
		require.Equal(t, want, found.Pods, root)
	}
}

func TestScanRefusesBadInput(t *testing.T) {
	node := scratchnode.NewNode(t)
	elsewhere := node.Hold(scratchnode.PrivateNamespace, scratchnode.Nothing, "")
	for root, message := range map[string]string{
		"":                                "empty",
		"var/lib/kubelet":                 "not absolute",
		"/":                               "root directory",
		node.Base + "/missing":            "no such file",
		node.Write("", node.Base, "file"): "not a directory",
		node.Host:                         "not a kubelet's root",
		fmt.Sprintf("/proc/%d/root%s", elsewhere.PID, node.Root): "another mount namespace",
	} {
		_, err := reconstruct.Scan(t.Context(), root)
		require.ErrorContains(t, err, message)
	}
	for _, uid := range []types.UID{"", "..", "a/b"} {
		_, err := reconstruct.Scan(t.Context(), node.Root, reconstruct.OnlyPods(uid))
		require.ErrorContains(t, err, "not valid")
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := reconstruct.Scan(cancelled, node.Root)
	require.ErrorIs(t, err, context.Canceled)
}

func TestScanReportsStraysAndWhatItCannotRead(t *testing.T) {
	node := scratchnode.NewNode(t)
	covered := node.Pod()
	node.DeadFUSE(covered)
	strays := []string{
		node.Symlink(node.Host, node.Root, "pods/11111111-2222-3333-4444-555555555555"),
		node.Mkdir(node.Root, "pods/lost+found"),
		node.Write("", node.Root, "pods/notes.txt"),
	}
	node.HungFUSE(node.Root, "plugins/kubernetes.io/fc").Kill()

	found := scan(t, node)

	require.Equal(t, strays, found.Strays)
	require.Len(t, found.Pods, 1)
	require.Equal(t, map[string][]reconstruct.ObstacleKind{covered: {"dead", "uncertain"}}, kinds(found.Pods[0]))
	require.Len(t, found.Unread, 1)
	require.Contains(t, found.Unread[0], "kubernetes.io/fc")
}

func TestOnlyPodsAsksNoOtherPodsMount(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	hung := node.HungFUSE(node.EmptyDir(), "hung")

	found := scan(t, node, reconstruct.OnlyPods(uidOf(pod), "long-gone"))

	require.Len(t, found.Pods, 1)
	require.NoError(t, unix.Unmount(hung.Path, 0), "a probe would keep it busy")
}
