package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// heldPod has a hold as the node agent stores it, and a host's directory bound in the held volume.
func (r *rig) heldPod() (pod, hold, host string) {
	pod, host = r.startedPod("shop", "held"), r.HostDir("db.sqlite")
	r.Bind(host, r.PodVolume(pod, "empty-dir", "scratch"), "data")
	r.Mkdir(pod, "volume-subpaths/scratch/.unstick.watch")
	return pod, r.Write("unstick-agent made this file.\n", pod, "volume-subpaths/scratch/unstick.hold"), host
}

func (r *rig) kubeletAsks(hold string) { r.Must(os.Remove(filepath.Dir(hold) + "/.unstick.watch")) }

func TestARunningPodThatIsHeldHasNoDataAtRisk(t *testing.T) {
	r := newRig(t)
	pod, hold, _ := r.heldPod()
	r.RunIn(pod)

	found := r.scan(exitClean, "--all")

	require.ElementsMatch(t, []string{"note foreign-mount", "note agent-hold"}, found.verdicts())
	require.Equal(t, hold, found.Pods[0].Holds[0].Path)
	r.run(exitFailed, "release", "--yes", uid(pod))
	require.FileExists(t, hold)
}

func TestFollowingTheAdviceFreesAPodWhoseAgentIsGone(t *testing.T) {
	r := newRig(t)
	pod, hold, host := r.heldPod()
	r.kubeletAsks(hold)
	r.Backdate(filepath.Dir(hold), day)

	found := r.scan(exitProblems)
	require.ElementsMatch(t, []string{"stuck foreign-mount", "stuck agent-hold"}, found.verdicts())
	require.True(t, found.Pods[0].Advice.Safe)
	r.follow(exitClean, found.Pods[0].Next)

	require.NoError(t, os.Remove(filepath.Dir(hold)))
	r.stockTeardown(pod)
	r.RequireIntact(host)
}

func TestAHoldStaysWhileItsVolumeHasAMount(t *testing.T) {
	r := newRig(t)
	pod, hold, _ := r.heldPod()
	disk := r.Mkdir(pod, "volumes/kubernetes.io~empty-dir/scratch/disk")
	r.Disk(disk)
	r.Hold(scratchnode.Here, scratchnode.WorkingDirectory, disk)

	require.Contains(t, r.run(exitProblems, "release", "--yes", uid(pod)).stdout, "still has a mount in it")
	r.prune(exitProblems, r.runningList(), uid(pod))

	require.FileExists(t, hold)
}

func TestPruneAndResetRemoveHolds(t *testing.T) {
	for name, remove := range map[string]func(*rig, string){
		"prune": func(r *rig, pod string) { r.prune(exitClean, r.runningList(), uid(pod)) },
		"reset": func(r *rig, _ string) { r.run(exitClean, "reset", "--yes") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			pod, _, host := r.heldPod()

			remove(r, pod)

			r.RequireGone(pod)
			r.RequireIntact(host)
		})
	}
}
