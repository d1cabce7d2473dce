package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestReleaseClearsTheWayAndLeavesTheRest(t *testing.T) {
	r := newRig(t)
	host, pod := r.HostDir("db"), r.Pod()
	r.stuck(r.Pod())
	r.stuck(pod)
	r.Bind(host, r.PodVolume(pod, "empty-dir", "scratch"), "data")
	r.Bind(host, r.Bind(host, pod, "volume-subpaths/pv/app/0"))
	dead, healthy := r.DeadFUSE(r.CSIVolume(pod, "dead")).Path, r.Tmpfs(r.CSIVolume(pod, "pv"))
	before := r.Mounts(r.Base)

	planned := decode[planReport](t, r.run(exitClean, "release", "--dry-run", "-o", "json", uid(pod)))
	require.Len(t, planned.Steps, 4)
	require.Equal(t, "planned", planned.Steps[0].Result)
	require.Equal(t, healthy, planned.Spared[0].Path)
	require.Equal(t, before, r.Mounts(r.Base))

	text := r.run(exitClean, "release", "--yes", uid(pod)).stdout
	for _, step := range planned.Steps {
		require.Contains(t, text, "done    unmount "+step.Path)
	}
	require.Len(t, r.Mounts(pod), 1)
	require.Len(t, r.Mounts(r.Root+"/pods"), 2)
	r.RequireMounted(1, healthy)
	require.FileExists(t, filepath.Join(dead, "../vol_data.json"))
	r.RequireIntact(host)
	require.Contains(t, r.run(exitClean, "release", uid(pod)).stdout, "nothing to do")
}

func TestReleaseOfHiddenMountsAndALeakedLoop(t *testing.T) {
	r := newRig(t, scratchnode.PrivateRoot)
	pod, device := r.Pod(), r.Device(1)
	r.Tmpfs(r.PodVolume(pod, "secret", "token"))
	r.HideMounts()
	mapped := r.LocalBlock(pod, "pv", device)
	r.Must(os.Remove(device))
	require.Regexp(t, "(?s)hidden.*leaked-loop.*"+mapped.Loop, r.run(exitProblems, "scan").stdout)

	r.run(exitClean, "release", "--yes", uid(pod))

	require.Empty(t, r.Mounts(pod))
	require.Empty(t, r.PodLoops())
}

func TestEachWayToNameAPod(t *testing.T) {
	r := newRig(t)
	pod, other := r.name(r.Mkdir(r.Root, "pods/7d1f3c52-0b1e-4a57-9d3e-5f6a7b8c9d0e"), "shop", "db-0"), r.name(r.Pod(), "dev", "db-0")
	r.stuck(other)
	for _, name := range []string{uid(pod), strings.ToUpper(uid(pod)), "7D1", "shop/db-0"} {
		bucket := r.stuck(pod)
		r.run(exitClean, "release", "--yes", name)
		r.RequireGone(bucket)
	}

	logless := r.Pod()
	bucket := r.stuck(logless)
	r.Write("# Kubernetes-managed hosts file.\nfe00::2\tip6-allrouters\n10.0.0.7\tweb-0.web.shop.svc\tweb-0\n", logless, "etc-hosts")
	require.Contains(t, r.run(exitClean, "release", "--yes", "shop/web-0").stdout, "host name web-0, namespace shop")
	r.RequireGone(bucket)

	r.name(r.Pod(), "dev", "db-0")
	for name, message := range map[string]string{"0b1e": "several pods", "dev/db-0": "several pods", "prod/db-0": "no pod", "../pods": "no pod"} {
		require.Contains(t, r.run(exitFailed, "release", "--yes", uid(other), name).stderr, message)
	}
	require.Len(t, r.Mounts(other), 1)
}

func TestAPodOnTheHostsNetworkLosesItsNameWithItsLogs(t *testing.T) {
	r := newRig(t)
	pod := r.Pod()
	bucket := r.stuck(pod)
	r.Write("# Kubernetes-managed hosts file (host network).\n127.0.0.1\tlocalhost\n", pod, "etc-hosts")

	require.Contains(t, r.run(exitFailed, "release", "--yes", "shop/db-0").stderr, "give the UID that unstick scan shows, or add --pods")
	r.RequireMounted(1, bucket)

	list := r.list(strings.Replace(listed(pod, ""), "listed", "db-0", 1))
	r.run(exitClean, "release", "--yes", "--pods", list, "shop/db-0")
	r.RequireGone(bucket)
}

func TestReleaseAsksUnlessThePodIsBeingDeleted(t *testing.T) {
	r := newRig(t)
	pod := r.Pod()
	bucket := r.stuck(pod)
	answer := func(code int, keys string) result {
		keyboard, terminal := r.terminal()
		_, err := keyboard.WriteString(keys)
		r.Must(err)
		cmd := r.command("release", uid(pod))
		cmd.Stdin = terminal
		return r.runCommand(code, cmd)
	}

	piped := r.command("release", uid(pod))
	piped.Stdin = strings.NewReader("y\n")
	require.Contains(t, r.runCommand(exitFailed, piped).stderr, "--yes")
	r.run(exitFailed, "release", "--pods", r.list(listed(pod, "")), uid(pod))
	r.run(exitFailed, "release", "--pods", r.list(), uid(pod))
	for _, keys := range []string{"\n", "no\n", "\x04"} {
		got := answer(exitFailed, keys)
		require.Contains(t, got.stdout, "scratch/bucket")
		require.Contains(t, got.stderr, "between restarts")
	}
	r.RequireMounted(1, bucket)

	answer(exitClean, "y\n")
	r.RequireGone(bucket)

	r.stuck(pod)
	r.run(exitClean, "release", "--pods", r.list(listed(pod, `,"deletionTimestamp":"2026-03-02T11:40:37Z"`)), uid(pod))
	r.RequireGone(bucket)
}

func TestReleaseRefusesAPodWithProcesses(t *testing.T) {
	for version, hierarchy := range newRig(t).Hierarchies() {
		for driver, pattern := range map[string]string{"cgroupfs": "kubepods/besteffort/pod%s/app", "systemd": "kubepods.slice/kubepods-pod%s.slice/app.scope"} {
			t.Run(version+" "+driver, func(t *testing.T) {
				r := newRig(t)
				pod := r.UniquePod()
				bucket, name := r.stuck(pod), uid(pod)
				if driver == "systemd" {
					name = strings.ReplaceAll(name, "-", "_")
				}
				join := r.Cgroup(hierarchy, fmt.Sprintf(pattern, name))
				process := r.Hold(scratchnode.Here, scratchnode.Nothing, "")
				join(process.PID)

				require.Contains(t, r.run(exitFailed, "release", "--yes", "--force", uid(pod)).stderr, fmt.Sprintf("pid %d", process.PID))
				r.RequireMounted(1, bucket)

				process.Stop()
				r.run(exitClean, "release", "--yes", uid(pod))
			})
		}
	}
}

// killedIn leaves the pod a killed process that cannot end, because a server at target has its request.
func (r *rig) killedIn(pod, target string) *scratchnode.Process {
	join := r.PodCgroup(pod)
	process := r.Start("poll", target)
	join(process.PID)
	r.SilentFUSE(target)
	r.Eventually("the server has the process's request", func() bool {
		calls, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", process.PID))
		for _, file := range calls {
			first, _ := os.ReadFile(file)
			time.Sleep(250 * time.Millisecond)
			if again, _ := os.ReadFile(file); strings.HasPrefix(string(first), fmt.Sprint(unix.SYS_STATFS, " ")) && string(first) == string(again) {
				return true
			}
		}
		return false
	})
	r.Must(unix.Kill(process.PID, unix.SIGKILL))
	return process
}

func TestForceFreesKilledProcessesAndNamesWhoElsePays(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod, neighbour := r.UniquePod(), r.name(r.Pod(), "shop", "web-0")
	target := r.CSIVolume(pod, "pv")
	process := r.killedIn(pod, target)
	shared := r.Bind(target, r.CSIVolume(neighbour, "pv"))
	unrelated := r.HungFUSE(r.CSIVolume(neighbour, "other"))

	require.Contains(t, r.run(exitProblems, "scan", briefly).stdout, "--force "+uid(pod))
	require.Contains(t, r.run(exitFailed, "release", "--yes", briefly, uid(pod)).stderr, "--force")
	r.RequireMounted(1, target)

	text := r.run(exitClean, "release", "--yes", "--force", briefly, uid(pod)).stdout

	require.Regexp(t, "(?s)also cuts off "+shared+" of pod shop/web-0.*done +abort", text)
	require.ErrorContains(t, process.Wait(), "killed")
	require.Empty(t, r.Mounts(pod))
	r.RequireMounted(1, shared)
	require.True(t, unrelated.Connected())
}

func TestForceAbortsNothingThatCanGoWithoutIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod := r.Pod()
	staged := r.HungFUSE(r.CSIStaged("pv"))
	r.Bind(staged.Path, r.CSIVolume(pod, "pv"))

	r.run(exitClean, "release", "--yes", "--force", briefly, uid(pod))

	require.Empty(t, r.Mounts(pod))
	require.True(t, staged.Connected())
}

func TestReleaseFailsWhileADiskIsInUse(t *testing.T) {
	r := newRig(t)
	pod := r.Pod()
	bucket, disk := r.stuck(pod), r.Mkdir(r.PodVolume(pod, "empty-dir", "scratch"), "a-disk")
	r.Disk(disk)
	holder := r.Hold(scratchnode.SlaveNamespace, scratchnode.WorkingDirectory, disk)

	steps := decode[planReport](t, r.run(exitProblems, "release", "--yes", "-o", "json", uid(pod))).Steps

	require.Equal(t, []string{"failed", "done"}, []string{steps[0].Result, steps[1].Result})
	require.Contains(t, steps[0].Error, fmt.Sprintf("pid %d", holder.PID))
	r.RequireMounted(1, disk)
	r.RequireGone(bucket)
}

func TestReleaseNamesThePrivilegeThatItLacks(t *testing.T) {
	r := newRig(t)
	scratchnode.NeedProgram(t, "setpriv")
	pod := r.Pod()
	bucket := r.stuck(pod)

	got := r.runCommand(exitProblems, wrapped(r.command("release", "--yes", uid(pod)), `set -- setpriv --bounding-set -sys_admin "$@"`))

	require.Contains(t, got.stdout, "CAP_SYS_ADMIN")
	r.RequireMounted(1, bucket)
}
