package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// served is a running pod with a FUSE volume on /data, and a secret inside that.
type served struct {
	r         *rig
	server    *scratchnode.FUSE
	published string
	app       *scratchnode.Container
}

func (r *rig) servedPod(opens string, more ...scratchnode.VolumeMount) *served {
	dir := r.UniquePod()
	s := &served{r: r, server: r.HealthyFUSE(r.CSIStaged("pv"))}
	s.published = r.Bind(s.server.Path, r.CSIVolume(dir, "pv"))
	secret := filepath.Dir(r.Write("the token", r.Tmpfs(r.PodVolume(dir, "secret", "key")), "token"))
	s.app = r.RunContainer(dir, scratchnode.Workload{Name: "app", Opens: opens, Mounts: append([]scratchnode.VolumeMount{
		{Source: s.published, Path: "/data"}, {Source: secret, Path: "/data/dir-key", Flags: unix.MS_RDONLY},
	}, more...)})
	r.api.put(types.UID(filepath.Base(dir)), func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{
			{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}},
			{Name: "key", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{}}},
		}
		pod.Spec.Containers = []corev1.Container{{Name: "app", VolumeMounts: []corev1.VolumeMount{
			{Name: "data", MountPath: "/data/"}, {Name: "key", MountPath: "/data/dir-key"},
		}}}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
	})
	return s
}

// restage is what a driver does that only starts its daemon again.
func (s *served) restage() {
	s.server.Kill()
	s.r.Must(unix.Unmount(s.server.Path, unix.MNT_DETACH))
	s.server = s.r.HealthyFUSE(s.server.Path)
}

func (s *served) works() bool { return unix.Statfs(s.app.Path("/data"), new(unix.Statfs_t)) == nil }

func TestItHealsAPodWhoseVolumeIsStagedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.servedPod("/data/dir")
	agent := r.fix("--heal")
	agent.awaitMetric("unstick_api_server_up 1")
	s.server.Kill()
	require.NotEqual(t, "the token", s.app.Read("/data/dir-key/token"))
	require.Empty(t, s.app.Mounts("/data/dir-key"), "that lookup has dropped the secret")

	s.restage()

	require.Contains(t, r.awaitEvent("Healed").Message, "/data in container app")
	require.True(t, s.works())
	require.DirExists(t, s.published+"/dir")
	require.Equal(t, "the token", s.app.Read("/data/dir-key/token"))
	require.ErrorIs(t, os.Remove(s.app.Path("/data/dir-key/token")), unix.EROFS)
	require.Regexp(t, `open file.*kubectl delete pod -n shop pod-\S+$`, r.awaitEvent("StaleOpenFiles").Message)
	agent.awaitMetric(`unstick_actions_total{action="heal",result="success"} 1`)
}

func TestItHealsAPodWhoseVolumeWasPublishedAgainBeforeItStarted(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.servedPod("")
	s.restage()
	r.Must(unix.Unmount(s.published, 0))
	r.Bind(s.server.Path, s.published)

	r.fix("--heal")

	r.Eventually("the container to have its volume", s.works)
}

func TestItSaysWhatItCannotHeal(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.servedPod("", scratchnode.VolumeMount{Source: r.HostDir("file"), Path: "/data/dir-host"})
	agent := r.fix("--heal")

	s.restage()

	require.Regexp(t, `/data in container app .*none of the pod's volumes.*kubectl delete pod -n shop pod-\S+$`, r.awaitEvent("HealFailed").Message)
	require.False(t, s.works())
	agent.awaitMetric(`unstick_actions_total{action="heal",result="failure"} 1`)
}

func TestItHealsOnlyWhereItMay(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.servedPod("")
	s.restage()

	off := r.fix("--interval=1s")
	off.awaitMetric("unstick_api_server_up 1")
	off.awaitScans(2)
	off.stop()
	r.fix("--heal", "--exclude-drivers", scratchnode.CSIDriver)

	require.Regexp(t, `/data in container app.*out of the chart's exclude.drivers$`, r.awaitEvent("WouldHeal").Message)
	require.False(t, s.works())
}

// BenchmarkRestWithHeal is to be compared with BenchmarkAtRest.
func BenchmarkRestWithHeal(b *testing.B) {
	r := crowded(b)
	r.servedPod("")
	r.measureRest(b, "--heal")
}

// BenchmarkHealing times the way from the volume's return to the container's first answer.
func BenchmarkHealing(b *testing.B) {
	r := crowded(b)
	s := r.servedPod("")
	r.fix("--heal").awaitRest()
	for b.Loop() {
		// Each restart follows a change in the table, and so waits out the agent's whole pause.
		s.restage()
		for !s.works() {
			time.Sleep(time.Millisecond)
		}
	}
}
