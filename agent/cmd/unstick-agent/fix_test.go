package main

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestADeadVolumeGoesOnlyOnceItsPodHasEnded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p, restarting := r.pod(), r.pod()
	driver := r.Driver("s3.csi.example.com").Register()
	target, other := driver.Target(p.dir, "bucket"), r.PodVolume(restarting.dir, "nfs", "share")
	r.DeadFUSE(target)
	r.DeadFUSE(other)
	restarting.container.Stop()
	agent := r.fix("--driver-grace=1s")

	agent.awaitMetric(`unstick_findings{code="dead-mount",driver="s3.csi.example.com",severity="degraded"} 1`)
	r.Eventually("the running pod's Event", func() (found bool) {
		r.api.do(func() {
			for _, e := range r.api.events {
				found = found || e.InvolvedObject.UID == p.uid && e.Type == corev1.EventTypeWarning && e.Reason == "DeadMount" &&
					strings.HasPrefix(e.Message, "volume bucket of s3.csi.example.com: ") && strings.Contains(e.Message, "Delete the pod")
			}
		})
		return found
	})
	r.RequireMounted(1, target)

	p.container.Stop()
	r.api.put(p.uid, func(object *corev1.Pod) { object.Status.Phase = corev1.PodFailed })

	agent.awaitMetric(`unstick_actions_total{action="release",result="success"} 1`)
	r.RequireMounted(0, target)
	r.RequireMounted(1, other)
}

func TestAHungVolumeHoldsUpNoOtherPod(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sick, p, host := r.pod(), r.pod(), r.HostDir("db.sqlite")
	r.HungFUSE(sick.scratch, "bucket")
	r.Bind(host, p.scratch, "data")
	agent := r.fix()
	r.awaitHold(p)

	p.container.Stop()
	r.tearDown(p)

	r.RequireIntact(host)
	require.Equal(t, sick.uid, r.awaitEvent("HungMount").InvolvedObject.UID)
	require.Equal(t, "ok\n", agent.get("/healthz"))
	r.RequireMounted(1, sick.scratch, "bucket")
}

func TestADeletedPodsHungMountInAnEmptyDirIsReleased(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := r.pod(deleted)
	r.HungFUSE(p.scratch, "bucket")
	r.fix("--probe-timeout=1s")
	r.awaitHold(p)

	p.container.Stop()
	r.tearDown(p)

	require.Empty(t, r.Mounts(p.dir))
}

func TestADiskInUseKeepsItsHoldAndSetsTheNodesCondition(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := r.pod(deleted)
	disk := r.Mkdir(p.scratch, "disk")
	r.Disk(disk)
	r.Fill(disk, "rows")
	holder := r.Hold(scratchnode.Here, scratchnode.WorkingDirectory, disk)
	r.fix("--interval=1s", "--stuck-after=1s")
	r.awaitHold(p)
	awaitCondition := func(status corev1.ConditionStatus) {
		r.Eventually("the condition "+string(status), func() bool {
			all := r.api.conditions()
			return len(all) == 1 && all[0].Type == cluster.Condition && all[0].Status == status
		})
	}

	p.container.Stop()
	require.Error(t, p.tryTeardown())

	require.Contains(t, r.awaitEvent("ReleaseFailed").Message, "is in use by pid")
	awaitCondition(corev1.ConditionTrue)
	require.Contains(t, r.api.conditions()[0].Message, "in pod shop/pod-"+string(p.uid))
	require.Error(t, p.tryTeardown())
	r.RequireIntact(disk)

	holder.Stop()
	r.tearDown(p)
	awaitCondition(corev1.ConditionFalse)
}

func TestAnOrphanIsPrunedOnlyOnTheAPIServersFreshWord(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	orphan, late, host := r.unlistedPod(), r.unlistedPod(), r.HostDir("db.sqlite")
	r.Bind(host, orphan.scratch, "data")
	r.Backdate(orphan.dir, time.Hour)
	r.Backdate(late.dir, time.Hour)
	r.api.do(func() {
		r.api.refusal, r.api.unwatched = http.StatusServiceUnavailable, []corev1.Pod{{ObjectMeta: metav1.ObjectMeta{UID: late.uid}}}
	})
	agent := r.fix("--interval=1s", "--min-age=1s")
	agent.awaitScans(3)
	r.RequireIntact(orphan.scratch)

	r.api.do(func() { r.api.refusal = 0 })

	require.Equal(t, "Node", r.awaitEvent("Pruned").InvolvedObject.Kind)
	r.RequireGone(orphan.dir)
	agent.awaitScans(2)
	r.RequireIntact(host, late.scratch)
}

func TestAForceDeletedPodThatStillRunsStopsNoOtherPodsPrune(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	orphan, running := r.unlistedPod(), r.unlistedPod()
	r.RunIn(running.dir)
	r.Backdate(orphan.dir, time.Hour)
	r.Backdate(running.dir, time.Hour)

	agent := r.fix("--interval=1s", "--min-age=1s")

	r.awaitEvent("Pruned")
	r.RequireGone(orphan.dir)
	r.RequireIntact(running.scratch)
	require.NotContains(t, agent.logged(), "PruneFailed")
}

func TestAnOrphansCSIVolumeIsLeftToItsDriver(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	orphan := r.unlistedPod()
	target := r.Tmpfs(r.CSIVolume(orphan.dir, "db"))
	r.Backdate(orphan.dir, time.Hour)

	r.fix("--interval=1s", "--min-age=1s")

	require.Contains(t, r.awaitEvent("PruneFailed").Message, "still has it mounted")
	r.RequireMounted(1, target)
}

func TestAPodThatMayBeStaticIsNotPrunedWhileItHasLogs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	static, orphan := r.unlistedPod(), r.unlistedPod()
	r.Mkdir(r.logs, "kube-system_etcd-worker-1_"+string(static.uid))
	r.Backdate(static.dir, time.Hour)
	r.Backdate(orphan.dir, time.Hour)

	agent := r.fix("--interval=1s", "--min-age=1s")

	r.Eventually("the orphan's prune", func() bool { return !r.Exists(orphan.dir) })
	agent.awaitScans(3)
	r.RequireIntact(static.scratch)
}

func TestAPodThatWaitsForAFinalizerIsOnlyANote(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := r.pod(func(object *corev1.Pod) {
		object.DeletionTimestamp, object.Finalizers = new(metav1.NewTime(time.Now().Add(-time.Hour))), []string{"example.com/backup"}
	})
	p.container.Stop()
	r.tearDown(p)

	r.fix("--interval=1s").awaitMetric(`unstick_findings{code="waiting-for-finalizer",driver="",severity="note"} 1`)
}

func TestAPodThatMayBeStaticIsNotPrunedWithAWrongLogsDirectory(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	static := r.unlistedPod()
	r.Backdate(static.dir, time.Hour)

	r.fix("--interval=1s", "--min-age=1s", "--pod-logs-dir="+r.Mkdir(r.Base, "other-logs"))

	require.Contains(t, r.awaitEvent("PruneFailed").Message, "--pod-logs-dir")
	r.RequireIntact(static.scratch)
}

func TestAPodsEndLooksAtThatPodAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	bystander := r.ServedFUSE(scratchnode.Server{}, r.PodVolume(r.pod().dir, "nfs", "share"))
	healthy, stuck := r.pod(), r.pod()
	agent := r.fix("--interval=1h")
	agent.awaitRest()
	scans, requests := agent.scans(), bystander.Requests()
	r.DeadFUSE(stuck.scratch, "bucket")
	r.awaitHold(stuck)

	for _, p := range []*pod{healthy, stuck} {
		p.container.Stop()
		r.api.put(p.uid, deleted)
		r.tearDown(p)
		r.api.remove(p.uid)
	}

	r.awaitEvent("Released")
	time.Sleep(3 * time.Second) // the agent gives the kubelet 2 s
	require.Equal(t, scans, agent.scans())
	require.Equal(t, requests, bystander.Requests())
}

// The kubelet is faster here than any scan, and two loop devices that have lost their paths look alike.
func TestALoopWhoseMapFileIsGoneIsDetachedAfterTheKubeletsTeardown(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fix("--interval=1h").awaitRest()
	ending, staying, device := r.pod(), r.pod(), r.Device(1)
	const name = "a-name-so-long-that-the-status-of-a-loop-device-has-no-room-for-the-pod"
	lost, kept := r.LocalBlock(ending.dir, name, device), r.LocalBlock(staying.dir, name, device)
	// This stands for the mounts of a sandbox, and its hold shows that the agent has seen it.
	sandbox := r.pod()
	r.Tmpfs(sandbox.scratch, "rootfs")
	r.awaitHold(sandbox)
	for _, file := range []string{lost.Map, kept.Map} {
		r.Must(errors.Join(unix.Unmount(file, unix.MNT_DETACH), os.Remove(file)))
	}

	ending.container.Stop()
	r.Must(os.RemoveAll(ending.dir))
	r.api.remove(ending.uid)
	staying.container.Stop()

	require.Contains(t, r.awaitEvent("Released").Message, "detach "+lost.Loop)
	require.Equal(t, []scratchnode.Loop{{Device: kept.Loop, Backing: "/"}}, r.PodLoops())
}
