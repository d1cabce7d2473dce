package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct/codes"
)

// resetAndDelete does what a reset script does, and checks with the kernel first.
func (r *rig) resetAndDelete(args ...string) {
	r.t.Helper()
	got := decode[planReport](r.t, r.run(exitClean, append([]string{"reset", "--yes", "-o", "json"}, args...)...))
	require.True(r.t, *got.SafeToDelete)
	for _, m := range r.Mounts(r.Root) {
		require.Equal(r.t, r.Root, m.Point)
	}
	require.Empty(r.t, r.PodLoops())
	pods, err := os.ReadDir(r.Root + "/pods")
	require.NoError(r.t, err)
	require.Empty(r.t, pods)
	require.Contains(r.t, r.run(exitClean, append([]string{"reset"}, args...)...).stdout, "safe to delete")
	r.Run("find", r.Root, "-mindepth", "1", "-delete")
}

func TestResetClearsEachHealthyNode(t *testing.T) {
	for name, give := range gallery {
		if strings.Contains(name, "only writes files") || strings.Contains(name, "two pods") {
			continue // one has files to keep, and the other a pod that runs
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			give(r, r.startedPod("shop", "web-0"))
			r.resetAndDelete("--bypass-driver")
		})
	}
}

func TestResetClearsABrokenNodeAndDeletesNothingBehindAMount(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	data, tree := r.HostDir("db", "logs/today"), r.HostDir("file")
	submount := r.Fill(r.Tmpfs(tree, "submount"), "db")
	r.LeakBinds(filepath.Join(r.Root, "plugins/kubernetes.io/csi"), 3)
	r.orphans(data, r.Device(1))
	r.loseMapFile(r.CSIBlock(r.Pod(), "lost", r.Device(1)))
	static := r.Mkdir(r.Root, "pods", strings.Repeat("a", 32))
	scratch := r.PodVolume(static, "empty-dir", "scratch")
	r.RecursiveBind(tree, scratch, "tree")
	covered := r.Pod()
	r.PodVolume(covered, "empty-dir", "scratch")
	r.Bind(data, covered)
	r.DeadFUSE(r.Root, "plugins/s3.csi.aws.com/mnt/dead")
	r.Bind(data, r.Tmpfs(r.Root, "plugins/example.com/stacked"))
	r.RecursiveBind(tree, r.Root, "device-plugins")
	r.BindFile(filepath.Join(data, "db"), r.Root, "config.yaml")
	for _, dir := range []string{scratch, filepath.Join(r.Root, "plugins/example.com")} {
		r.Losetup(r.Write(strings.Repeat("x", 4096), dir, "image"))
	}
	others, before := r.MountsOutside(r.Root), r.Mounts(r.Base)

	require.False(t, *decode[planReport](t, r.run(exitClean, "reset", "--dry-run", "--bypass-driver", "-o", "json")).SafeToDelete)
	require.Contains(t, r.run(exitFailed, "reset", "--bypass-driver").stderr, "--yes")
	require.Equal(t, before, r.Mounts(r.Base))

	require.Contains(t, r.run(exitProblems, "reset", "--yes", "--bypass-driver").stdout, "unmounted volume's: image;")
	r.resetAndDelete("--bypass-driver", "--discard-files")

	r.RequireIntact(data, tree, submount)
	require.Equal(t, others, r.MountsOutside(r.Root))
}

func TestResetTakesADiskOfThePodsOwnAndWhatItHid(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	data := r.HostDir("db")
	r.Fill(r.PodVolume(r.Pod(), "empty-dir", "beneath"), "own")
	r.Tmpfs(r.Root, "pods")
	r.Bind(data, r.PodVolume(r.Pod(), "nfs", "share"))
	r.Bind(data, r.Tmpfs(r.Root, "plugins"), "kubernetes.io/local-volume/mounts/disk")

	r.resetAndDelete()

	r.RequireIntact(data)
}

func TestResetFinishesWhatAScriptBegan(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	data := r.HostDir("db")
	staged := r.Bind(data, r.CSIStaged("pv"))
	r.Must(os.Remove(r.Root + "/pods"))

	r.run(exitClean, "reset", "--yes", "--bypass-driver")

	r.RequireGone(staged)
	r.RequireIntact(data)
}

func TestResetFailsWhileDeletingTheRootWouldLoseSomething(t *testing.T) {
	for name, prepare := range map[string]func(r *rig, pod string) (intact string, code codes.Kept, flags []string){
		"a CSI volume": func(r *rig, pod string) (string, codes.Kept, []string) {
			data := r.HostDir("db")
			r.Bind(r.Bind(data, r.CSIStaged("pv")), r.CSIVolume(pod, "pv"))
			return data, codes.NeedsDriver, nil
		},
		"a staged volume": func(r *rig, _ string) (string, codes.Kept, []string) {
			return r.Fill(r.Tmpfs(r.CSIStaged("pv")), "db"), codes.NeedsDriver, nil
		},
		"a volume whose files are under the root": func(r *rig, pod string) (string, codes.Kept, []string) {
			data := r.Fill(r.Mkdir(r.Root, "plugins/hostpath.csi.k8s.io/data"), "db")
			r.Bind(data, r.CSIVolume(pod, "pv"))
			return data, codes.DataUnderRoot, []string{"--bypass-driver"}
		},
		"files in a mount point": func(r *rig, pod string) (string, codes.Kept, []string) {
			return r.Fill(r.CSIVolume(pod, "pv"), "log"), codes.HoldsFiles, []string{"--bypass-driver"}
		},
		"files beneath a volume": func(r *rig, pod string) (string, codes.Kept, []string) {
			return r.Tmpfs(r.Fill(r.PodVolume(pod, "nfs", "share"), "log")), codes.HoldsFiles, nil
		},
		"files beneath a staged mount": func(r *rig, _ string) (string, codes.Kept, []string) {
			return r.Tmpfs(r.Fill(r.CSIStaged("pv"), "log")), codes.HoldsFiles, []string{"--bypass-driver"}
		},
		"files in a staging point without metadata": func(r *rig, _ string) (string, codes.Kept, []string) {
			return r.Fill(r.Driver("efs.csi.aws.com").Placeholder("pv"), "log"), codes.HoldsFiles, nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			other := r.EmptyDir()
			intact, code, flags := prepare(r, r.Pod())

			for range 2 {
				got := decode[planReport](t, r.run(exitProblems, append([]string{"reset", "--yes", "-o", "json"}, flags...)...))
				require.False(t, *got.SafeToDelete)
				require.Contains(t, got.Then, "Do not delete")
				require.Equal(t, code, got.Kept[0].Code)
			}

			r.RequireIntact(intact)
			r.RequireGone(other)
		})
	}
}

func TestResetNamesTheFilesThatADriversMountHid(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	point := r.Tmpfs(r.Fill(r.Mkdir(r.Root, "plugins/s3.csi.aws.com/mnt/a"), "logs/today"))

	for range 2 {
		require.Contains(t, r.run(exitProblems, "reset", "--yes").stdout, "mnt/a/logs/today")
	}

	r.RequireIntact(point)
}

func TestResetLeavesADiskInUse(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	disk := r.Mkdir(r.Root, "plugins/example.com/disk")
	r.Disk(disk)
	holder := r.Hold(scratchnode.Here, scratchnode.WorkingDirectory, disk)

	require.Contains(t, r.run(exitProblems, "reset", "--yes").stdout, fmt.Sprintf("pid %d", holder.PID))

	r.RequireMounted(1, disk)
}

// Not parallel: the other tests would see its kubelet.
func TestResetRefusesWhileTheKubeletOrAPodRuns(t *testing.T) {
	r := newRig(t)
	pod := r.UniquePod()
	scratch := r.Fill(r.PodVolume(pod, "empty-dir", "scratch"), "own")
	refuse := func(message string) {
		require.Contains(t, r.run(exitFailed, "reset", "--yes", "--bypass-driver").stderr, message)
		r.RequireIntact(scratch)
	}

	process := r.RunIn(pod)
	refuse("has processes")
	process.Stop()
	kubelet := r.Start("named", "k3s-agent")
	refuse(fmt.Sprintf("kubelet is running (pid %d", kubelet.PID))
	kubelet.Stop()
	r.Listen(r.Root, "pod-resources/kubelet.sock")
	refuse("kubelet is running")
}

func TestResetNamesFilesThatMayBeAnUnmountedVolumesUntilTheyAreGivenUp(t *testing.T) {
	for _, dir := range []string{"plugins/hostpath.csi.k8s.io/data/pvc-1", "plugins/kubernetes.io/csi/example.com/data", "localpv/pvc-1", "pods/backup"} {
		t.Run(dir, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.Listen(r.Root, "plugins/hostpath.csi.k8s.io/csi.sock")
			r.Write("", r.Root, "plugins/hostpath.csi.k8s.io/lock")
			r.Symlink(r.HostDir("db"), r.Root, "plugins/link")
			r.CSIStaged("pv")
			r.Fill(r.Root, "config.yaml", "pki/kubelet.key", "device-plugins/kubelet_internal_checkpoint")
			r.run(exitClean, "reset", "--yes")
			data := r.Fill(r.Mkdir(r.Root, dir), "ibdata1")

			got := decode[planReport](t, r.run(exitProblems, "reset", "--yes", "--bypass-driver", "-o", "json"))

			require.False(t, *got.SafeToDelete)
			require.Len(t, got.Kept, 1)
			require.Regexp(t, "ibdata1.*--discard-files", got.Kept[0].Reason)
			require.Regexp(t, "(?s)ibdata1.*safe to delete", r.run(exitClean, "reset", "--yes", "--discard-files").stdout)
			r.RequireIntact(data)
		})
	}
}
