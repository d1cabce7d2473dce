package main

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/unstick/unstick/agent/internal/controller"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/internal/testutil/testengine"
)

func init() {
	scratchnode.Register("blocked kubelet", func(args []string, ready func()) error {
		err := os.WriteFile("/proc/self/comm", []byte("kubelet"), 0)
		ready()
		_ = unix.Statfs(args[0], new(unix.Statfs_t)) // it fails once it is woken
		return err
	})
}

// wake runs the agent in this process, where a FUSE daemon need not be silent for two minutes.
func (r *rig) wake(args ...string) {
	o, err := parse(r.command(append([]string{"--mode=fix", "--wake", "--driver-grace=1s", "--release-persistent=false"}, args...)...).Args[1:])
	r.Must(err)
	o.Sysfs, o.ProbeTimeout = r.Sysfs(), 50*time.Millisecond
	ctx, stop := context.WithCancel(context.Background())
	var agent sync.WaitGroup
	agent.Go(func() { _ = work(ctx, o, nil) }) // after a failure no Event comes
	r.t.Cleanup(func() { stop(); agent.Wait() })
}

// awaitHeldBack passes over other reasons, since other tests have processes that cannot be inspected.
func (r *rig) awaitHeldBack(gone, spared *pod) {
	reason := "pods that are not deleted: " + string(spared.uid) + ". Bring its server back, or delete those pods too."
	r.Eventually("the reason", func() (found bool) {
		r.api.do(func() {
			found = slices.ContainsFunc(r.api.events, func(e corev1.Event) bool {
				return e.Reason == "WakeHeldBack" && e.InvolvedObject.UID == gone.uid && strings.HasSuffix(e.Message, reason)
			})
		})
		return found
	})
}

func TestWakeIsOffByDefault(t *testing.T) {
	o, err := parse([]string{"--mode=fix", "--node=n", "--api-server=https://127.0.0.1:1"})

	require.NoError(t, err)
	wake := slices.IndexFunc(controller.Actions, func(action *controller.Action) bool { return action.Flag == "wake" })
	require.False(t, *o.Enabled[controller.Actions[wake]])
}

func TestAWakeSaysWhyItHoldsBackAndThenFreesTheKubelet(t *testing.T) {
	testengine.Use(t, engine.Config{LastMountSilence: time.Nanosecond})
	r := newRig(t)
	gone, running := r.pod(), r.pod()
	share := r.StalledFUSE(r.PodVolume(gone.dir, "nfs", "share"))
	r.Bind(share.Path, r.PodVolume(running.dir, "nfs", "share"))
	kubelet := r.Start("blocked kubelet", share.Path)
	r.wake()

	r.api.put(gone.uid, deleted)

	r.awaitHeldBack(gone, running)
	require.True(t, share.Connected())

	r.api.put(running.uid, deleted)

	require.Contains(t, r.awaitEvent("Woken").Message, "forced fuse.faults")
	require.NoError(t, kubelet.Wait())
}

// The blocked kubelet has made no directory for the successor's volume, so only the API server knows of it.
func TestAWakeSparesTheStagedVolumeOfAPendingSuccessor(t *testing.T) {
	testengine.Use(t, engine.Config{LastMountSilence: time.Nanosecond})
	claiming := func(claim string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
			pod.Spec.Volumes, pod.Status.Phase = []corev1.Volume{{Name: "data", VolumeSource: source}}, corev1.PodPending
		}
	}
	r := newRig(t)
	gone, successor := r.pod(claiming("data"), deleted), r.pod(claiming("data"))
	r.pod(claiming("other"))
	driver := r.Driver("share.example.com")
	share := r.StalledFUSE(driver.Staged("data"))
	kubelet := r.Start("blocked kubelet", r.Bind(share.Path, driver.Target(gone.dir, "data")))
	r.wake()

	r.awaitHeldBack(gone, successor)
	require.True(t, share.Connected())

	r.api.put(successor.uid, deleted)

	r.awaitEvent("Woken")
	require.NoError(t, kubelet.Wait())
}

func TestAWakeSparesAnExcludedDriver(t *testing.T) {
	testengine.Use(t, engine.Config{LastMountSilence: time.Nanosecond})
	r := newRig(t)
	share := r.StalledFUSE(r.PodVolume(r.pod(deleted).dir, "nfs", "share"))
	r.Start("blocked kubelet", share.Path)

	r.wake("--exclude-drivers=kubernetes.io/nfs")

	require.Contains(t, r.awaitEvent("WouldWake").Message, "take kubernetes.io/nfs out of")
	require.True(t, share.Connected())
}
