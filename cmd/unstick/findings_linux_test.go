package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct/codes"
)

func TestAPodThatWasJustReleasedIsWaitingForTheKubelet(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	scratchnode.NeedRoot(t)
	pod, unreleased := r.startedPod("shop", "db-0"), r.startedPod("shop", "db-1")
	r.DeadFUSE(r.CSIVolume(pod, "pv"))
	r.CSIVolume(unreleased, "pv")
	r.Backdate(pod, day)
	r.Backdate(unreleased, day)

	text := r.run(exitClean, "release", "--yes", "db-0").stdout

	require.Contains(t, text, "under CRI-O a pod between restarts has no processes")
	require.Contains(t, text, "The kubelet tries again within about two minutes")
	require.Contains(t, r.run(exitClean, "scan", "db-0").stdout, "waiting for the kubelet")
	require.Equal(t, []string{"stuck unmounted-volume"}, r.scan(exitProblems, "db-1").verdicts())

	r.Listen(r.Root, "pod-resources/kubelet.sock")
	require.Equal(t, []string{"note waiting-for-kubelet"}, r.scan(exitClean, "db-1").verdicts(), "the kubelet has only just started")
}

func TestWhoeverCannotReadThePodsIsToldToBeRoot(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	scratchnode.NeedRoot(t)
	scratchnode.NeedProgram(t, "setpriv")
	pod := r.CrowdedPod()
	r.Must(os.Chmod(binDir, 0o755))
	list := r.list()

	for _, closed := range []string{filepath.Join(pod, "volumes/kubernetes.io~csi"), pod, filepath.Dir(pod), r.Root} {
		r.Must(os.Chmod(closed, 0o750))
		for _, args := range [][]string{{"scan"}, {"prune", "--yes", "--pods", list}} {
			got := r.runCommand(exitFailed, wrapped(r.command(args...), `set -- setpriv --reuid 65534 --regid 65534 --clear-groups "$@"`))
			require.Contains(t, got.stderr, "run as root", closed)
			require.Empty(t, got.stdout)
		}
	}
}

func TestPodsThatWaitForAMissingDriverAreGroupedUnderIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	driver := r.Driver("ebs.csi.aws.com")
	r.Driver("rook.ebs.csi.aws.com").Register()
	var items []string
	for i, age := range []time.Duration{3 * day, day, time.Second} {
		pod, name := r.UniquePod(), fmt.Sprint("db-", i)
		r.hosts(pod, name)
		r.Bind(r.Tmpfs(driver.Staged(name)), driver.Target(pod, name))
		items = append(items, item(pod, "shop", name, deletedAgo(age)))
	}
	list := r.runningList(items...)

	found := r.scan(exitProblems, "--pods", list)

	require.Equal(t, []string{"stuck driver-missing", "note waiting-for-kubelet"}, found.verdicts())
	require.Equal(t, driver.Name, found.Findings[0].Driver)
	require.Len(t, found.Findings[0].Pods, 2)
	require.Len(t, found.Pods, 2)
	require.Regexp(t, `(?s)one cause, 2 pods.*ebs.csi.aws.com is not registered.*pod shop/db-[01].*pod shop/db-[01]`, r.run(exitProblems, "scan", "--pods", list).stdout)
	require.Contains(t, r.run(exitClean, "release", "--pods", list, "shop/db-0").stdout, "once the missing CSI driver is back")
	r.run(exitClean, "release", "--yes", "shop/db-0")
}

func TestADeadStagedMountIsShownAsTheCause(t *testing.T) {
	t.Parallel()
	for name, source := range map[string]func(*rig, scratchnode.Driver) string{
		"staged":         func(_ *rig, driver scratchnode.Driver) string { return driver.Staged("pv") },
		"one level down": func(r *rig, driver scratchnode.Driver) string { return r.Mkdir(driver.Staged("pv"), "0001-0009") },
		"a driver's own": func(r *rig, _ scratchnode.Driver) string {
			return r.Mkdir(r.Root, "plugins/s3.csi.aws.com/mnt/mp-8jfx5")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			driver := r.Driver("s3.csi.aws.com").Register()
			idle, running := r.startedPod("shop", "web-0"), r.startedPod("shop", "web-1")
			staged := r.DeadFUSE(source(r, driver)).Path
			r.Bind(staged, driver.Target(idle, "pv"))
			r.Bind(staged, driver.Target(running, "pv"))
			sound := r.Tmpfs(driver.Staged("sound"))
			r.Bind(sound, driver.Target(running, "sound"))
			process := r.RunIn(running)

			found := r.scan(exitProblems)
			require.Equal(t, []string{"stuck dead-staged-mount"}, found.verdicts())
			cause := found.Findings[0]
			require.Equal(t, staged, cause.Path)
			require.Len(t, cause.Pods, 2)
			require.False(t, cause.NextIsSafe)
			require.Equal(t, found.verdicts(), r.scan(exitProblems, "web-1").verdicts())
			require.Equal(t, 1, strings.Count(r.run(exitProblems, "scan", "web-1").stdout, "\n  next "))

			require.Regexp(t, uid(running)+".*once all its pods have ended", r.follow(exitFailed, cause.Next, "--yes").stderr)
			require.Contains(t, r.run(exitFailed, "release", "--yes", "--staged", sound).stderr, "neither dead nor hung")
			require.Contains(t, r.run(exitFailed, "release", "--yes", "--staged", r.Host).stderr, "no staged volume")
			require.Len(t, r.Mounts(r.Root+"/pods"), 3)

			process.Stop()
			require.Contains(t, r.follow(exitFailed, cause.Next).stderr, "--yes")
			r.follow(exitClean, cause.Next, "--yes")
			r.RequireGone(staged)
			require.Len(t, r.Mounts(r.Root+"/pods"), 1)
			r.RequireMounted(1, sound)
			r.run(exitClean, "scan")
		})
	}
}

func TestAnUnusedStagedMountNamesItsHolder(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	staged := r.CSIStaged("pv")
	r.Disk(staged)
	holder := r.Hold(scratchnode.Here, scratchnode.WorkingDirectory, staged)

	found := r.scan(exitProblems)

	require.Equal(t, []string{"stuck unused-staged-volume"}, found.verdicts())
	require.Equal(t, holder.PID, found.Findings[0].Holders[0].PID)
	holder.Stop()
	r.runningList()
	r.follow(exitClean, r.scan(exitProblems).Findings[0].Next, "--yes", "--min-age=0")
	r.RequireGone(filepath.Dir(staged))
}

func TestADirectoryThatIsBoundOverItselfHidesNothing(t *testing.T) {
	for binds, verdict := range map[int]string{1: "note bind-leak", 1023: "degraded bind-leak"} {
		r := newRig(t)
		pod, csi := r.startedPod("shop", "db-0"), filepath.Join(r.Root, "plugins/kubernetes.io/csi")
		for len(r.Mounts(csi)) < binds {
			r.LeakBinds(csi, 1)
		}
		r.RequireMounted(binds, csi)
		used, unused := r.Tmpfs(r.CSIStaged("pv")), r.Bind(r.HostDir("db"), r.CSIStaged("forgotten"))
		r.Bind(used, r.CSIVolume(pod, "pv"))
		r.RunIn(pod)

		found := r.scan(exitProblems, "--all")

		require.Equal(t, []string{"stuck unused-staged-volume", verdict}, found.verdicts())
		require.Equal(t, unused, found.Findings[0].Path)
		require.Len(t, found.Staged, 2)
		require.Equal(t, used, found.Pods[0].Volumes[0].Staged)
		require.Empty(t, found.Unread)
		if binds > 1 {
			require.Contains(t, found.Findings[1].Detail, "1023")
		}
	}
}

func TestScansOfASilentServerLeaveOneProcessAtMost(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	scratchnode.NeedRoot(t)
	r.SilentFUSE(r.CSIVolume(r.startedPod("shop", "db-0"), "pv"))
	scan := func() *exec.Cmd { return r.command("scan", "--probe-timeout=300ms") }

	together := []*exec.Cmd{scan(), scan()}
	for _, cmd := range together {
		require.NoError(t, cmd.Start())
	}
	for _, cmd := range together {
		require.Error(t, cmd.Wait())
	}
	for range 3 {
		require.Contains(t, r.runCommand(exitProblems, scan()).stdout, string(codes.HungMount))
	}

	r.Eventually("one process is left at most", func() bool {
		left := map[string]bool{}
		threads, _ := filepath.Glob("/proc/[0-9]*/task/*/cmdline")
		for _, file := range threads {
			if args, _ := os.ReadFile(file); bytes.Contains(args, []byte(r.Root)) {
				left[strings.Split(file, "/")[2]] = true
			}
		}
		return len(left) <= 1
	})
}

func TestDeletedDirectoriesOfOneFileSystemAreSeparateCauses(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	driver := r.Driver(scratchnode.CSIDriver).Register()
	for i, dir := range []string{"a", "b", "b"} {
		r.Bind(r.Mkdir(r.Host, dir), driver.Target(r.startedPod("shop", fmt.Sprint("web-", i)), dir))
	}
	r.Must(errors.Join(os.Remove(r.Host+"/a"), os.Remove(r.Host+"/b")))

	found := r.scan(exitProblems).about()

	require.Len(t, found, 2)
	require.ElementsMatch(t, []int{1, 2}, []int{len(found[0].Pods), len(found[1].Pods)})
}

func TestAStagingPointThatHasLostItsMountUnderARunningPod(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	driver, pod := r.Driver(scratchnode.CSIDriver).Register(), r.startedPod("shop", "db-0")
	publish := func(name string) string {
		staged := driver.Staged(name)
		r.Disk(staged)
		r.Bind(staged, driver.Target(pod, name))
		return staged
	}
	lost := publish("lost")
	r.Run("umount", lost)
	r.RunIn(pod)
	// These drivers mount only when they publish.
	old, recent := r.Driver("lvm.example.com").Register(), r.Driver("zfs.example.com").Register()
	for _, name := range []string{"a", "b"} {
		old.Staged(name)
		r.Disk(old.Target(pod, name))
	}
	recent.Placeholder("c")
	r.Disk(recent.Target(pod, "c"))

	require.Equal(t, []string{"note unmounted-staged-volume"}, r.scan(exitClean).verdicts())

	publish("sound")
	found := r.scan(exitProblems)
	require.Equal(t, []string{"degraded unmounted-staged-volume"}, found.verdicts())
	require.Equal(t, lost, found.Findings[0].Path)
}

func TestADiskThatIsUnmountedAndStillClaimedIsAProblem(t *testing.T) {
	for name, place := range map[string]func(*rig) string{
		"a pod's": func(r *rig) string { return r.PodVolume(r.Pod(), "local-volume", "pv") },
		"staged":  func(r *rig) string { return r.CSIStaged("pv") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			point, list := place(r), r.runningList()
			r.Disk(point)
			options := fmt.Sprintf("lowerdir=%s:%s", r.Mkdir(point, "layer"), r.Mkdir(r.Host, "layer"))
			overlay := r.Mount("overlay", "overlay", 0, options, r.Host, "merged")
			r.prune(exitProblems, list, "--bypass-driver")
			r.RequireMounted(0, point)

			found := r.scan(exitProblems, "--pods", list)

			require.Equal(t, []string{"stuck claimed-disk"}, found.verdicts())
			require.Contains(t, found.Findings[0].Detail, overlay)
			r.Run("umount", overlay)
			r.scan(exitClean, "--pods", list)
			r.prune(exitClean, list, "--bypass-driver")
			r.RequireGone(point)
		})
	}
}

func TestAReleaseDoesNotPromiseToFinishAPodWithBadMetadata(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod := r.startedPod("shop", "db-0")
	r.Must(os.Truncate(filepath.Dir(r.Tmpfs(r.CSIVolume(pod, "pv")))+"/vol_data.json", 0))

	got := decode[planReport](t, r.run(exitClean, "release", "db-0", "-o", "json", "--pods", r.list(item(pod, "shop", "db-0", deletedAgo(day)))))

	require.Equal(t, codes.StillNeedsMetadata, got.Warnings[0].Code)
	require.Contains(t, got.Then, "cannot finish")
}

func TestPruneSaysWhatToDoWithFilesBeneathAMount(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	target := r.Fill(r.PodVolume(r.Pod(), "nfs", "pv"), "early")
	r.Tmpfs(target)

	require.Contains(t, r.prune(exitProblems, r.list()).stdout, "move those files elsewhere")
	r.RequireIntact(target)
}
