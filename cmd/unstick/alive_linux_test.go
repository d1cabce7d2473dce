package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct/codes"
)

func TestPruneKeepsAnUnlistedPodThatHasLogsUnlessItIsNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	// One is between restarts and lacks the list's label. The other is static, with a UUID in its manifest, and has no mirror.
	restarting, static, orphan := r.startedPod("shop", "db-0"), r.startedPod("kube-system", "etcd-worker-1"), r.EmptyDir()
	files := []string{r.Fill(r.PodVolume(restarting, "empty-dir", "wal"), "1"), r.Fill(r.PodVolume(static, "empty-dir", "wal"), "1")}
	list := r.runningList()

	require.Contains(t, r.prune(exitFailed, list, "--pod-logs-dir", list).stderr, "name the pods")
	got := decode[planReport](t, r.prune(exitClean, list, "-o", "json"))

	require.Equal(t, []codes.Kept{codes.HasLogs, codes.HasLogs}, []codes.Kept{got.Spared[0].Code, got.Spared[1].Code})
	r.RequireIntact(files...)
	r.RequireGone(orphan)
	r.prune(exitClean, list, "shop/db-0")
	r.RequireGone(restarting)
	r.RequireIntact(files[1])
}

func TestAWrongLogDirectoryShowsNoPodToBeGone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	restarting := r.startedPod("shop", "db-0")
	files := r.Fill(r.PodVolume(restarting, "empty-dir", "wal"), "1")
	r.Backdate(restarting, day)
	old := r.Pod()
	list := r.runningList(listed(old, ""))
	stale := filepath.Dir(r.Mkdir(r.Base, "stale/shop_listed_"+uid(old)))

	for _, logs := range []string{r.Base + "/typo", r.Mkdir(r.Base, "empty"), stale} {
		require.Contains(t, r.prune(exitFailed, list, "--pod-logs-dir", logs).stderr, "--pod-logs-dir", logs)
		found := r.scan(exitProblems, "--pods", list, "--pod-logs-dir", logs)
		require.Equal(t, []string{"stuck orphaned-pod"}, found.verdicts())
		require.False(t, found.Findings[0].NextIsSafe, logs)
		r.RequireIntact(files)
	}
	require.Contains(t, r.prune(exitClean, list, "--pod-logs-dir", stale, uid(restarting)).stdout, "may only be between restarts")
	r.RequireGone(restarting)
}

func TestAPodWhoseFilesAContainerHasMountedRunsWithoutACgroup(t *testing.T) {
	for name, source := range map[string]func(r *rig, pod string) string{
		"an emptyDir":   func(r *rig, pod string) string { return r.PodVolume(pod, "empty-dir", "scratch") },
		"one in memory": func(r *rig, pod string) string { return r.Tmpfs(r.PodVolume(pod, "empty-dir", "memory")) },
		"its own log":   func(r *rig, pod string) string { return r.Mkdir(pod, "containers/app") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			scratchnode.NeedRoot(t)
			pod, idle := r.name(r.Pod(), "shop", "listed"), r.Pod()
			files := r.Fill(r.PodVolume(pod, "empty-dir", "scratch"), "own")
			// The container also gets copies of these, as a driver's does.
			r.Bind(r.Tmpfs(r.PodVolume(idle, "secret", "tls")), idle, "volume-subpaths/tls/app/0")
			container := r.BindElsewhere(scratchnode.PrivateNamespace, source(r, pod), r.Host+"/rootfs/data")

			for _, args := range [][]string{{"reset"}, {"release", uid(pod)}, {"prune", "--min-age=0", "--pods", r.list()}} {
				require.Regexp(t, uid(pod)+".*(has processes|is running)", r.run(exitFailed, append(args, "--yes")...).stderr)
			}
			r.RequireIntact(files)
			r.prune(exitClean, r.list(listed(pod, "")))
			r.RequireGone(idle)

			container.Stop()
			r.resetAndDelete()
		})
	}
}

// heldInOwnNamespace leaves a stopped kubelet's bind in a held emptyDir, which only the returned process's namespace has.
func (r *rig) heldInOwnNamespace(propagation scratchnode.Namespace) (pod, hold, host string, runtime *scratchnode.Process) {
	scratchnode.NeedRoot(r.t)
	pod, host = r.startedPod("shop", "held"), r.HostDir("db.sqlite")
	hold = r.Write("", pod, "volume-subpaths/scratch/unstick.hold")
	return pod, hold, host, r.BindElsewhere(propagation, host, r.PodVolume(pod, "empty-dir", "scratch")+"/data")
}

func TestItWorksInTheNamespaceWhereAStoppedKubeletHasItsMounts(t *testing.T) {
	for _, propagation := range []scratchnode.Namespace{scratchnode.SlaveNamespace, scratchnode.PrivateNamespace} {
		r := newRig(t)
		pod, hold, host, runtime := r.heldInOwnNamespace(propagation)

		require.Contains(t, r.run(exitProblems, "scan").stdout, "scratch/data")
		r.run(exitClean, "release", "--yes", uid(pod))

		require.Empty(t, r.MountsOf(runtime.PID, pod), propagation)
		require.NoFileExists(t, hold)
		r.RequireIntact(host)
	}
}

func TestItFindsAStoppedKubeletsNamespaceThatHasNoProcess(t *testing.T) {
	r := newRig(t)
	scratchnode.NeedProgram(t, "nsenter")
	pod, _, host, runtime := r.heldInOwnNamespace(scratchnode.SlaveNamespace)
	pin := r.Write("", r.Base, "kubens")
	// The kernel refuses to pin a namespace whose ID is lower than ours, and each CPU gives out its own run of IDs.
	for tries := 0; unix.Mount(fmt.Sprintf("/proc/%d/ns/mnt", runtime.PID), pin, "", unix.MS_BIND, "") != nil; tries++ {
		require.Less(t, tries, 10_000)
		runtime.Stop()
		runtime = r.BindElsewhere(scratchnode.SlaveNamespace, host, filepath.Join(pod, "volumes/kubernetes.io~empty-dir/scratch/data"))
	}
	runtime.Stop()
	mountsThere := func() string {
		table, err := exec.Command("nsenter", "--mount="+pin, "cat", "/proc/self/mountinfo").Output()
		require.NoError(t, err)
		return string(table)
	}
	require.Contains(t, mountsThere(), pod)

	require.Contains(t, r.run(exitClean, "reset", "--yes").stdout, "scratch/data")

	require.NotContains(t, mountsThere(), pod)
	r.RequireIntact(host)
}

func TestItRefusesWhileTwoNamespacesHaveMountsAndNoKubeletRuns(t *testing.T) {
	r := newRig(t)
	scratchnode.NeedProgram(t, "nsenter")
	pod, hold, host, runtime := r.heldInOwnNamespace(scratchnode.SlaveNamespace)
	r.Tmpfs(r.PodVolume(r.Pod(), "secret", "tls"))
	namespace := fmt.Sprintf("--mount=/proc/%d/ns/mnt", runtime.PID)

	require.Contains(t, r.run(exitFailed, "release", "--yes", uid(pod)).stderr, "nsenter "+namespace)
	require.FileExists(t, hold)

	r.runCommand(exitClean, wrapped(r.command("release", "--yes", uid(pod)), `set -- nsenter `+namespace+` "$@"`))
	require.Empty(t, r.MountsOf(runtime.PID, pod))
	r.RequireIntact(host)
}

func TestAnOldCopyOfTheMountsIsNotTheKubeletsNamespace(t *testing.T) {
	r := newRig(t)
	pod := r.Pod()
	bucket, gone := r.stuck(pod), r.Tmpfs(r.PodVolume(r.Pod(), "secret", "tls"))
	r.Hold(scratchnode.PrivateNamespace, scratchnode.Nothing, "")
	r.Run("umount", gone)

	r.run(exitClean, "release", "--yes", uid(pod))

	r.RequireGone(bucket)
}
