package main

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Both volumes die at once, as when a FUSE daemon in a sidecar exits. Only the second pod's driver then fails to unmount.
func TestAVolumeThatDiesWithItsPodIsReportedOnlyIfItStays(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	prompt, stuck := r.pod(deleted), r.pod(deleted)
	promptTarget := r.Driver("prompt.csi.example.com").Register().Target(prompt.dir, "bucket")
	r.DeadFUSE(promptTarget)
	r.DeadFUSE(r.Driver("stuck.csi.example.com").Register().Target(stuck.dir, "bucket"))
	prompt.container.Stop()
	stuck.container.Stop()
	agent := r.fix("--interval=2s")

	// The metric shows that two scans have seen it.
	agent.awaitMetric(`unstick_findings{code="dead-mount",driver="prompt.csi.example.com",severity="stuck"} 1`)
	r.Must(unix.Unmount(promptTarget, unix.MNT_DETACH))

	require.Contains(t, r.awaitEvent("DeadMount").Message, "The agent leaves it to its driver")
	var warned []types.UID
	r.api.do(func() {
		for _, e := range r.api.events {
			if e.Type == corev1.EventTypeWarning && e.Reason == "DeadMount" {
				warned = append(warned, e.InvolvedObject.UID)
			}
		}
	})
	require.Equal(t, []types.UID{stuck.uid}, warned)
}
