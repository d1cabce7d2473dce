package reconstruct_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/reconstruct"
)

func TestRemovalTakesThePodAndNothingBehindIt(t *testing.T) {
	node := scratchnode.NewNode(t)
	host, pod, neighbour := node.HostDir("db.sqlite"), node.Pod(), node.Pod()
	node.Bind(host, node.PodVolume(neighbour, "nfs", "share"))
	scratch := node.Fill(node.PodVolume(pod, "empty-dir", "scratch"), "a", "b/c")
	node.Bind(host, scratch, "data")
	node.DeadFUSE(scratch, "bucket")
	node.Fill(node.Tmpfs(node.PodVolume(pod, "secret", "token")), "key")
	share := node.Bind(host, node.PodVolume(pod, "nfs", "share"))
	node.Bind(host, pod, "volumes", "example.com~unheard-of", "data")
	subPath := node.Bind(host, pod, "volume-subpaths", "share", "app", "0")
	node.BindFile(filepath.Join(host, "db.sqlite"), pod, "volume-subpaths", "share", "app", "1")
	node.Bind(host, pod, "containers", "app")
	node.Write("127.0.0.1 localhost", pod, "etc-hosts")
	node.Symlink(host, pod, "plugins")
	others := node.MountsOutside(pod)

	recorder := &scratchnode.Recorder{Interface: mountutil.New("")}
	plan := planRemoval(t, node, pod, reconstruct.WithMounter(recorder))
	require.Empty(t, plan.Kept)
	require.NoError(t, plan.Apply(t.Context()))

	node.RequireGone(pod)
	node.RequireIntact(host)
	require.Equal(t, others, node.MountsOutside(pod))
	require.Equal(t, subPath, recorder.Unmounted()[0], "subPaths go first")
	require.Contains(t, recorder.Unmounted(), share)
	require.NoError(t, plan.Apply(t.Context()), "a plan can be repeated")
	require.Empty(t, planRemoval(t, node, pod).Steps)
}

func TestRemovalTakesHiddenMounts(t *testing.T) {
	node := scratchnode.NewNode(t, scratchnode.PrivateRoot)
	host, pod := node.HostDir("db.sqlite"), node.Pod()
	node.Tmpfs(node.PodVolume(pod, "secret", "token"))
	node.Bind(host, pod, "volume-subpaths", "data", "app", "0")
	node.HideMounts()

	require.NoError(t, planRemoval(t, node, pod).Apply(t.Context()))

	node.RequireGone(pod)
	node.RequireIntact(host)
}

func TestRemovalTakesCSILeftoversThatNoDriverNeeds(t *testing.T) {
	for name, damage := range map[string]func(mount, metadata string) error{
		"an empty mount point": func(string, string) error { return nil },
		"only the metadata":    func(mount, _ string) error { return os.Remove(mount) },
		"no metadata":          func(_, metadata string) error { return os.Remove(metadata) },
		"empty metadata":       func(_, metadata string) error { return os.Truncate(metadata, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			pod := node.Pod()
			mount := node.CSIVolume(pod, "pv")
			require.NoError(t, damage(mount, filepath.Join(mount, "../vol_data.json")))

			require.NoError(t, planRemoval(t, node, pod).Apply(t.Context()))

			node.RequireGone(pod)
		})
	}
}

func TestRemovalKeepsWhatTheDriverStillNeeds(t *testing.T) {
	for name, prepare := range map[string]func(node *scratchnode.Node, mount string){
		"mounted": func(node *scratchnode.Node, mount string) { node.Bind(node.HostDir("db"), mount) },
		"dead":    func(node *scratchnode.Node, mount string) { node.DeadFUSE(mount) },
		"staged":  func(node *scratchnode.Node, _ string) { node.CSIStaged("pv") },
		"staged the old way": func(node *scratchnode.Node, _ string) {
			node.Mkdir(node.Root, "plugins/kubernetes.io/csi/pv/pv/globalmount")
		},
		"staged out of sight":  func(node *scratchnode.Node, _ string) { node.Tmpfs(node.Root, "plugins/kubernetes.io") },
		"with a driver's file": func(node *scratchnode.Node, mount string) { node.Write("key", mount, "../credentials") },
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			pod := node.Pod()
			mount, scratch := node.CSIVolume(pod, "pv"), node.PodVolume(pod, "empty-dir", "scratch")
			prepare(node, mount)
			before := node.Mounts(node.Base)

			plan := planRemoval(t, node, pod)
			require.NoError(t, plan.Apply(t.Context()))

			require.Len(t, plan.Kept, 1)
			require.FileExists(t, filepath.Join(mount, "../vol_data.json"))
			require.Equal(t, before, node.Mounts(node.Base))
			node.RequireGone(scratch)
		})
	}
}

func TestRemovalKeepsFilesInAPersistentMountPoint(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	points := []string{
		node.Fill(node.Mkdir(pod, "volume-subpaths/share/app/0"), "log"),
		node.Fill(node.Mkdir(pod, "volumes/example.com~unheard-of/data"), "log"),
		node.Fill(node.CSIVolume(pod, "pv"), "log"),
		node.Fill(node.PodVolume(pod, "nfs", "share"), "log"),
	}
	covered := node.Fill(node.PodVolume(pod, "local-volume", "covered"), "log")
	node.Tmpfs(covered)

	plan := planRemoval(t, node, pod, reconstruct.BypassDriver())
	require.ErrorIs(t, plan.Apply(t.Context()), mountutil.ErrNotEmpty)

	require.Equal(t, points, keptPaths(plan))
	node.RequireIntact(append(points, covered)...)
}

func TestRemovalChecksAgainBeforeItActs(t *testing.T) {
	for name, change := range map[string]func(node *scratchnode.Node, pod, mount string){
		"the volume was mounted": func(node *scratchnode.Node, _, mount string) { node.Tmpfs(mount) },
		"the volume was staged":  func(node *scratchnode.Node, _, _ string) { node.CSIStaged("pv") },
		"files were written":     func(node *scratchnode.Node, _, mount string) { node.Write("data", mount, "log") },
		"the pod came back": func(node *scratchnode.Node, pod, _ string) {
			node.Must(os.Rename(pod, filepath.Join(node.Root, "old")))
			node.CSIVolume(pod, "pv")
		},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			pod := node.Pod()
			mount := node.CSIVolume(pod, "pv")
			plan := planRemoval(t, node, pod)
			change(node, pod, mount)

			require.Error(t, plan.Apply(t.Context()))

			require.FileExists(t, filepath.Join(mount, "../vol_data.json"))
			require.DirExists(t, mount)
		})
	}
}

func TestRemovalKeepsAVolumeThatAppearedAfterThePlan(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	plan := planRemoval(t, node, pod)
	late := node.Fill(node.PodVolume(pod, "nfs", "late"), "log")

	require.ErrorIs(t, plan.Apply(t.Context()), unix.ENOTEMPTY)

	node.RequireIntact(late)
}

func TestRemovalFollowsNoSymlinkInTheLayout(t *testing.T) {
	node := scratchnode.NewNode(t)
	host, pod := node.HostDir("scratch/db"), node.Pod()
	plugin := filepath.Dir(node.PodVolume(pod, "empty-dir", "scratch"))
	early := planRemoval(t, node, pod)
	require.NoError(t, os.RemoveAll(plugin))
	node.Symlink(host, plugin)

	require.Error(t, early.Apply(t.Context()))
	late := planRemoval(t, node, pod)
	require.NoError(t, late.Apply(t.Context()))

	require.Equal(t, []string{plugin}, keptPaths(late))
	node.RequireIntact(host)
}

func TestRemovalNeverEntersAMountOverTheLayout(t *testing.T) {
	node := scratchnode.NewNode(t)
	host, pod := node.HostDir("volumes/kubernetes.io~empty-dir/scratch/db"), node.Pod()
	node.PodVolume(pod, "empty-dir", "scratch")
	node.Bind(host, pod)

	first := planRemoval(t, node, pod)
	require.NoError(t, first.Apply(t.Context()))
	require.NotEmpty(t, first.Kept)
	require.NoError(t, planRemoval(t, node, pod).Apply(t.Context()))

	node.RequireGone(pod)
	node.RequireIntact(host)
}

type lyingMounter struct{ mountutil.Interface }

func (lyingMounter) Unmount(string) error { return nil }

func TestRemovalDoesNotBelieveAnUnmountThatLeftTheMount(t *testing.T) {
	node := scratchnode.NewNode(t)
	host, pod := node.HostDir("db"), node.Pod()
	mount := node.Bind(host, node.CSIVolume(pod, "pv"))

	plan := planRemoval(t, node, pod, reconstruct.BypassDriver(), reconstruct.WithMounter(lyingMounter{mountutil.New("")}))
	require.ErrorContains(t, plan.Apply(t.Context()), "still mounted")

	require.FileExists(t, filepath.Join(mount, "../vol_data.json"))
	node.RequireIntact(host)
}

func TestRemovalOfADiskInUseNamesTheHolderAndGoesOnWithOtherPods(t *testing.T) {
	node := scratchnode.NewNode(t)
	held, other := node.Pod(), node.Pod()
	disk := node.PodVolume(held, "local-volume", "disk")
	node.Disk(disk)
	holder := node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, disk)

	var busy *mountutil.BusyError
	require.ErrorAs(t, scan(t, node).PlanRemoval([]types.UID{uidOf(held), uidOf(other)}).Apply(t.Context()), &busy)

	require.Equal(t, holder.PID, busy.Holders[0].PID)
	node.RequireMounted(1, disk)
	node.RequireGone(other)
}

func TestRemovalUnmapsOnePodOfALocalBlockVolume(t *testing.T) {
	node := scratchnode.NewNode(t)
	device, pod := node.Device(1), node.Pod()
	ours, theirs := node.LocalBlock(pod, "pv", device), node.LocalBlock(node.Pod(), "pv", device)

	require.NoError(t, planRemoval(t, node, pod).Apply(t.Context()))

	node.RequireGone(pod)
	node.RequireGone(ours.Map)
	require.Equal(t, []scratchnode.Loop{{Device: theirs.Loop, Backing: theirs.Map}}, node.PodLoops())
}

func TestRemovalTakesACSIBlockVolumeOnlyPastItsDriver(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	mapped := node.CSIBlock(pod, "pv", node.Device(1))

	plan := planRemoval(t, node, pod)
	require.NoError(t, plan.Apply(t.Context()))
	require.Equal(t, []string{mapped.Link}, keptPaths(plan))
	require.Len(t, node.PodLoops(), 1)

	require.NoError(t, scan(t, node).PlanRemoval([]types.UID{uidOf(pod)}, reconstruct.BypassDriver()).Apply(t.Context()))
	node.RequireGone(pod)
	require.Empty(t, node.PodLoops())
	for _, dir := range []string{"pv", "staging/pv", "publish/pv"} {
		node.RequireGone(filepath.Join(node.Root, "plugins/kubernetes.io/csi/volumeDevices", dir))
	}
}

func TestBypassTakesAStagedMountOnlyWithItsLastPod(t *testing.T) {
	node := scratchnode.NewNode(t)
	host, first, last := node.HostDir("db"), node.Pod(), node.Pod()
	staged := node.Bind(host, node.CSIStaged("pv"))
	node.Bind(staged, node.CSIVolume(first, "pv"))
	node.Bind(staged, node.CSIVolume(last, "pv"))
	bypass := func(pod string) *reconstruct.Plan {
		return scan(t, node).PlanRemoval([]types.UID{uidOf(pod)}, reconstruct.BypassDriver())
	}

	require.NoError(t, bypass(first).Apply(t.Context()))
	node.RequireMounted(1, staged)

	plan, newcomer := bypass(last), node.Pod()
	node.CSIVolume(newcomer, "pv")
	require.ErrorContains(t, plan.Apply(t.Context()), string(uidOf(newcomer)))
	node.RequireMounted(1, staged)

	require.NoError(t, bypass(newcomer).Apply(t.Context()))
	node.RequireGone(filepath.Dir(staged))
	node.RequireIntact(host)
}

func TestBypassRemovesOnlyISCSIsOwnFileBeneathAStagedMount(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	var staged []string
	for _, lun := range []string{"0", "1"} {
		dir := node.Mkdir(node.Root, "plugins/kubernetes.io/iscsi/iface-default/10.0.0.1:3260-iqn.disk-lun-"+lun)
		node.Write("{}", dir, "iscsi.json")
		if lun == "1" {
			node.Fill(dir, "log")
		}
		node.Bind(node.Tmpfs(dir), node.PodVolume(pod, "iscsi", "lun"+lun))
		staged = append(staged, dir)
	}

	err := scan(t, node).PlanRemoval([]types.UID{uidOf(pod)}, reconstruct.BypassDriver()).Apply(t.Context())

	require.ErrorIs(t, err, unix.ENOTEMPTY)
	node.RequireGone(staged[0])
	node.RequireIntact(staged[1])
}

func TestPlansThatCannotActChangeNothing(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod, unscanned := node.Pod(), node.Pod()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	partial := scan(t, node, reconstruct.OnlyPods(uidOf(pod)))

	require.ErrorIs(t, planRemoval(t, node, pod).Apply(cancelled), context.Canceled)
	require.Error(t, new(reconstruct.Node).PlanRemoval([]types.UID{uidOf(pod)}).Apply(t.Context()))
	require.Equal(t, []string{unscanned}, keptPaths(partial.PlanRemoval([]types.UID{uidOf(unscanned)})))
	_, err := partial.PlanRelease([]types.UID{uidOf(pod)})
	require.ErrorContains(t, err, "whole node")

	require.DirExists(t, pod)
	require.DirExists(t, unscanned)
}

func TestApplyReturnsWhenTheKubeletsDirectoryHangs(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.CrowdedPod()
	var results []error
	plan := planRemoval(t, node, pod, reconstruct.WithStepObserver(func(_ reconstruct.Step, err error) { results = append(results, err) }))
	before := node.Mounts(pod)
	node.HungFUSE(node.Root)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()

	err := plan.Apply(ctx)

	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "may be hung")
	assert.Len(t, results, 1)
	assert.Equal(t, before, node.Mounts(pod))
}
