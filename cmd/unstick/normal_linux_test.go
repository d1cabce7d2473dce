package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct/codes"
)

func inPhase(item, phase string) string {
	return strings.Replace(item, `"spec"`, `"status":{"phase":"`+phase+`"},"spec"`, 1)
}

func TestAPodThatWaitsForAFinalizerIsANote(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod := r.startedPod("batch", "job-7xk2p")
	list := r.runningList(item(pod, "batch", "job-7xk2p", deletedAgo(day)+`,"finalizers":["example.com/backup","example.com/audit"]`))

	found := r.scan(exitClean, "--pods", list)

	require.Equal(t, []string{"note waiting-for-finalizer"}, found.verdicts())
	require.Contains(t, found.about()[0].Detail, "example.com/backup, example.com/audit")
	r.Tmpfs(r.PodVolume(pod, "secret", "token"))
	require.Equal(t, []string{"stuck stuck-terminating"}, r.scan(exitProblems, "--pods", list).verdicts(), "a finalizer keeps no volume")
}

func TestASlowServerIsANote(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod := r.startedPod("shop", "web-0")
	r.SlowFUSE(2500*time.Millisecond, r.CSIVolume(pod, "pv"))
	r.RunIn(pod)

	require.Equal(t, []string{"note slow-mount"}, r.scan(exitClean).verdicts())
}

func TestAMountThatWaitsForItsSidecarIsStarting(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	driver, pod := r.Driver("gcsfuse.csi.storage.gke.io").Register(), r.UniquePod()
	r.HungFUSE(driver.InlineTarget(pod, "bucket"))
	require.Equal(t, []string{"note starting"}, r.scan(exitClean, briefly).verdicts())

	r.RunIn(pod)
	r.hosts(pod, "web-0")
	require.Equal(t, []string{"note starting"}, r.scan(exitClean, briefly).verdicts(), "the daemon has never answered")
	listAs := func(phase string) string { return r.runningList(inPhase(item(pod, "shop", "web-0", ""), phase)) }
	require.Contains(t, r.scan(exitClean, briefly, "--pods", listAs("Pending")).verdicts(), "note starting", "an init container runs before the sidecar")
	require.Contains(t, r.scan(exitProblems, briefly, "--pods", listAs("Running")).verdicts(), "degraded hung-mount")
}

func TestAYoungPodsDaemonThatHasAnsweredBeforeIsHung(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	driver, pod := r.Driver(scratchnode.CSIDriver).Register(), r.startedPod("shop", "web-0")
	daemon := r.ServedFUSE(scratchnode.Server{}, driver.Target(pod, "pv"))
	r.RunIn(pod)
	require.DirExists(t, daemon.Path)
	daemon.Become(scratchnode.Server{StallUntil: time.Now().Add(5 * time.Second)})

	require.Equal(t, []string{"degraded hung-mount"}, r.scan(exitProblems, briefly).verdicts())
}

func TestTheSubPathOfAnUpdatedConfigMapIsNoProblem(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	running, deleted := r.startedPod("shop", "web-0"), r.startedPod("shop", "web-1")
	for _, pod := range []string{running, deleted} {
		old := r.Mkdir(r.PodVolume(pod, "configmap", "conf"), "..2026_03_02/conf.d")
		r.Bind(old, pod, "volume-subpaths/conf/app/0")
		r.Must(os.Remove(old))
	}
	r.RunIn(running)
	list := r.list(item(running, "shop", "web-0", ""), item(deleted, "shop", "web-1", deletedAgo(time.Second)))

	require.Empty(t, r.scan(exitClean).verdicts())
	require.Equal(t, []string{"note waiting-for-kubelet"}, r.scan(exitClean, "--pods", list).verdicts())
}

func TestAVolumeThatItsDriverHasRecoveredIsANote(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	driver, pod := r.Driver("csi.juicefs.com").Register(), r.startedPod("shop", "web-0")
	fresh := r.HealthyFUSE(r.Host, "juicefs").Path
	r.Bind(fresh, r.DeadFUSE(driver.Target(pod, "pv")).Path)
	r.Bind(fresh, r.DeadFUSE(pod, "volume-subpaths/pv/app/0").Path)
	r.Bind(fresh, r.DeadFUSE(driver.Staged("pv")).Path)
	process := r.RunIn(pod)

	require.Equal(t, []string{"note stacked-mount", "note stacked-mount", "note stacked-mount"}, r.scan(exitClean).verdicts())

	process.Stop()
	require.Contains(t, r.scan(exitProblems, "--pods", r.runningList(item(pod, "shop", "web-0", deletedAgo(day)))).verdicts(), "stuck stacked-mount")
}

func TestADiskThatHasGoneReadOnlyIsOneProblemForItsPods(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	driver := r.Driver(scratchnode.CSIDriver).Register()
	staged := driver.Staged("pv")
	r.Disk(staged)
	for _, name := range []string{"db-0", "db-1"} {
		pod := r.startedPod("shop", name)
		r.Bind(staged, driver.Target(pod, "pv"))
		r.RunIn(pod)
	}
	r.run(exitClean, "scan")

	r.FailToReadOnly(staged)

	found := r.scan(exitProblems)
	require.Equal(t, []string{"degraded read-only-mount"}, found.verdicts())
	require.Len(t, found.Findings[0].Pods, 2)
}

func TestTheKubeletsOwnDiskThatHasGoneReadOnlyIsAProblem(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Disk(r.Root, "pods")
	r.FailToReadOnly(r.Root + "/pods")

	require.Contains(t, r.scan(exitProblems).verdicts(), "degraded read-only-mount")
}

func TestAHoldDoesNotEndTheWarningOfAMountAmongASecretsData(t *testing.T) {
	for plugin, inMemory := range map[string]bool{"configmap": false, "secret": true, "projected": true, "downward-api": true} {
		t.Run(plugin, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			pod := r.startedPod("shop", "web-0")
			volume := r.PodVolume(pod, plugin, "v")
			if inMemory {
				r.Tmpfs(volume)
			}
			r.Bind(r.HostDir("db"), volume, "beside")
			exposed := r.Bind(r.HostDir("db"), volume, "..2026_03_02_09_14_07.1/conf.d")
			r.Mkdir(pod, "volume-subpaths/v/.unstick.watch")
			r.Write("", pod, "volume-subpaths/v/unstick.hold")
			r.RunIn(pod)

			found := r.scan(exitProblems)

			require.ElementsMatch(t, []string{"data-at-risk exposed-data", "note foreign-mount", "note agent-hold"}, found.verdicts())
			require.Equal(t, exposed, found.Findings[0].Path)
			require.Contains(t, found.Findings[0].Advice.Text, "act now")
		})
	}
}

func TestReleaseOfDeletedPodsTakesFinishedOnesToo(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var items []string
	buckets := map[string]string{}
	for _, phase := range []string{"Succeeded", "Failed", "Running"} {
		pod := r.Pod()
		buckets[phase], items = r.stuck(pod), append(items, inPhase(item(pod, "batch", "job", ""), phase))
	}

	r.run(exitClean, "release", "--deleted", "--pods", r.list(items...))

	r.RequireGone(buckets["Succeeded"])
	r.RequireGone(buckets["Failed"])
	r.RequireMounted(1, buckets["Running"])
}

func TestEmptyDirectoriesInAMountPointAreNoData(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	driver, orphan, deleted, full := r.Driver(scratchnode.CSIDriver), r.Pod(), r.startedPod("shop", "db-0"), r.Pod()
	share, staged := r.PodVolume(deleted, "nfs", "share"), driver.Staged("pv")
	r.Write("{}", staged, "image-meta.json")
	kept := r.Fill(r.PodVolume(full, "nfs", "share"), "a/b/log")
	for _, point := range []string{r.PodVolume(orphan, "nfs", "share"), driver.Target(orphan, "pv"), orphan + "/volume-subpaths/share/app/0", staged, share, kept} {
		r.Mkdir(point, "data/logs")
	}
	list := r.runningList(item(deleted, "shop", "db-0", deletedAgo(day)))

	require.Equal(t, kept, decode[planReport](t, r.prune(exitProblems, list, "--bypass-driver", "-o", "json")).Kept[0].Path)
	r.RequireGone(orphan)
	r.RequireGone(filepath.Dir(staged))
	r.RequireIntact(kept)
	require.DirExists(t, kept+"/data/logs")

	r.follow(exitClean, r.scan(exitProblems, "--pods", list, "db-0").Pods[0].Next)
	r.stockTeardown(deleted)
}

func TestAPlanListsEachMountInWhatItDeletes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod, data := r.Pod(), r.HostDir("db")
	memory := r.Tmpfs(r.PodVolume(pod, "empty-dir", "memory"))
	mounts := []string{r.Bind(data, memory, "a"), r.Bind(data, r.PodVolume(pod, "empty-dir", "scratch"), "b"), r.Bind(data, pod, "containers/app/c")}

	for _, got := range []result{r.prune(exitClean, r.list(), "--dry-run", "-o", "json"), r.run(exitClean, "reset", "--yes", "-o", "json")} {
		var listed []string
		for _, spared := range decode[planReport](t, got).Spared {
			if spared.Code == codes.BehindMount {
				require.Regexp(t, filepath.Base(data)+".*its files stay", spared.Reason)
				listed = append(listed, spared.Path)
			}
		}
		require.ElementsMatch(t, mounts, listed)
	}

	r.RequireIntact(data)
}
