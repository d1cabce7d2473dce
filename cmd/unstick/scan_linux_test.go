package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct"
)

func TestScanOfACleanNode(t *testing.T) {
	r := newRig(t)
	pod := r.name(r.CrowdedPod(), "shop", "web-0")
	stray := r.Write("", r.Root, "pods/notes.txt")

	text := r.run(exitClean, "scan").stdout
	require.Contains(t, text, "1 pod, no problems")
	require.Contains(t, text, stray)
	require.NotContains(t, text, uid(pod))
	require.Contains(t, r.run(exitClean, "scan", "--all").stdout, "shop/web-0")
	require.Contains(t, r.run(exitClean, "scan", "-o", "json").stdout, `"pods": []`)
	require.Len(t, decode[scanReport](t, r.run(exitClean, "scan", "--all", "-o", "json")).Pods[0].Volumes, 7)

	relative := r.command("scan", "--root", "kubelet/")
	relative.Dir = r.Base
	require.Equal(t, text, r.runCommand(exitClean, relative).stdout)
}

func TestScanExplainsABrokenNodeAndChangesNothing(t *testing.T) {
	r := newRig(t)
	host, pod, rebooted := r.HostDir("db"), r.name(r.Pod(), "shop", "db-0"), r.Pod()
	r.stuck(pod)
	holder := r.Hold(scratchnode.Here, scratchnode.WorkingDirectory, r.Bind(host, r.PodVolume(pod, "empty-dir", "scratch"), "data"))
	r.Must(os.Truncate(filepath.Join(r.CSIVolume(rebooted, "pv"), "../vol_data.json"), 9))
	r.Tmpfs(r.CSIVolume(rebooted, "sound"))
	unused := r.Tmpfs(r.CSIStaged("forgotten"))
	before := r.Mounts(r.Base)

	text := r.run(exitProblems, "scan").stdout
	found := decode[scanReport](t, r.run(exitProblems, "scan", "-o", "json"))

	next := "unstick release --root " + r.Root + " --pod-logs-dir " + r.logs + " " + uid(pod)
	for _, want := range []string{
		"pod shop/db-0  " + uid(pod), "transport endpoint is not connected", fmt.Sprintf("held by pid %d", holder.PID),
		"WARNING: a stock kubelet deletes", next, "cut short", "unstick prune", unused, "2 pods, 2 with problems, 1 unused staged volume",
	} {
		require.Contains(t, text, want)
	}
	require.Equal(t, next, found.Pods[0].Next)
	require.Equal(t, reconstruct.Uncertain, found.Pods[1].Volumes[0].State)
	require.Equal(t, reconstruct.Mounted, found.Pods[1].Volumes[1].State)
	require.Equal(t, unused, found.Staged[0].Path)
	require.Equal(t, before, r.Mounts(r.Base))
	r.RequireIntact(host)
}

func TestScanAndReleaseExitWhileAServerSitsOnTheProbe(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod := r.Pod()
	memory := r.Tmpfs(r.PodVolume(pod, "empty-dir", "memory"))
	inside, volume := r.SilentFUSE(memory, "bucket").Path, r.SilentFUSE(r.CSIVolume(pod, "pv")).Path

	found := decode[scanReport](t, r.run(exitProblems, "scan", "-o", "json", briefly))
	require.Len(t, found.Pods[0].Obstacles, 2)
	for _, obstacle := range found.Pods[0].Obstacles {
		require.Equal(t, reconstruct.HungMount, obstacle.Kind)
	}
	require.Contains(t, r.run(exitFailed, "scan", "--timeout=100ms").stderr, "timeout")

	r.run(exitClean, "release", "--yes", briefly, uid(pod))

	r.RequireGone(inside)
	r.RequireMounted(0, volume)
	r.Run("umount", memory) // as the kubelet does next; no stuck probe may hold it
}

func TestNamesCannotReachTheTerminalOrTheShell(t *testing.T) {
	r := newRig(t)
	const nasty = "\x1b[2J\u009b\u202e\xff\n'$(touch pwned)"
	r.Root = r.Mkdir(r.Root, "it's here")
	pod := r.name(r.Mkdir(r.Root, "pods", "-"+nasty), nasty, nasty)
	bucket := r.DeadFUSE(r.PodVolume(pod, "empty-dir", nasty), nasty).Path
	r.Write("", r.Root, "pods", nasty)
	r.CSIVolume(pod, nasty)

	scanned := r.run(exitProblems, "scan", "-o", "json")
	for _, got := range []result{
		scanned, r.run(exitProblems, "scan", "--all"), r.run(exitFailed, "release", "x"+nasty),
		r.run(exitClean, "release", "--dry-run", "--", uid(pod)), r.prune(exitClean, r.list(), "--dry-run", "--", uid(pod)),
	} {
		require.False(t, strings.ContainsAny(got.stdout+got.stderr, "\x1b\u009b\u202e"), "%q", got)
		require.NotContains(t, got.stdout+got.stderr, "\xff")
		require.NotContains(t, got.stdout+got.stderr, "\n'$(")
	}

	scratchnode.NeedProgram(t, "bash")
	shell := exec.Command("bash", "-c", strings.Replace(decode[scanReport](t, scanned).Pods[0].Next, "release", "release --yes", 1))
	shell.Dir, shell.Env = r.Base, append(os.Environ(), "PATH="+binDir+":"+os.Getenv("PATH"))
	r.runCommand(exitClean, shell)
	r.RequireGone(bucket)
	require.NoFileExists(t, filepath.Join(r.Base, "pwned"))
}

// BenchmarkScanOfAHungNode runs the program on 250 pods with 2,500 mounts, of which 20 are hung.
func BenchmarkScanOfAHungNode(b *testing.B) {
	r := newRig(b)
	for i := range 250 {
		if pod := r.CrowdedPod(); i < 20 {
			share := r.PodVolume(pod, "nfs", "share")
			r.Run("umount", share)
			r.HungFUSE(share)
		}
	}
	require.Len(b, r.Mounts(r.Root+"/pods"), 2500)
	for b.Loop() {
		require.Contains(b, r.run(exitProblems, "scan").stdout, "250 pods, 20 with problems")
	}
}

// BenchmarkScanOfAHealthyNode runs the program on pods with ten mounts each.
func BenchmarkScanOfAHealthyNode(b *testing.B) {
	for _, pods := range []int{250, 2500} {
		b.Run(fmt.Sprintf("pods=%d", pods), func(b *testing.B) {
			r := newRig(b)
			for range pods {
				r.CrowdedPod()
			}
			for b.Loop() {
				require.Contains(b, r.run(exitClean, "scan").stdout, fmt.Sprintf("%d pods, no problems", pods))
			}
		})
	}
}
