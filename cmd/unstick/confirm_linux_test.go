package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/faults"
)

// silentVolume gives a new pod the last mount of a FUSE daemon that has stalled.
func (r *rig) silentVolume() (pod, target string) {
	pod = r.startedPod("shop", "db-0")
	r.Driver(faults.CSIDriver).Register()
	return pod, r.StalledFUSE(r.CSIVolume(pod, "pv")).Path
}

func TestAPersonsConfirmationTakesASilentDaemonsLastMountAtOnce(t *testing.T) {
	for name, args := range map[string]func(r *rig, pod string) []string{
		"release": func(_ *rig, pod string) []string { return []string{"release", uid(pod)} },
		"staged": func(r *rig, _ string) []string {
			return []string{"release", "db-0", "--staged", r.StalledFUSE(r.CSIStaged("other")).Path}
		},
		"prune": func(r *rig, pod string) []string {
			return []string{"prune", "--min-age=0", "--bypass-driver", "--pods", r.list(), uid(pod)}
		},
		"reset": func(*rig, string) []string { return []string{"reset", "--bypass-driver"} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			pod, _ := r.silentVolume()

			text := r.run(exitClean, append(args(r, pod), "--yes", briefly)...).stdout

			require.Regexp(t, "(?s)WARNING.*not stored yet are then lost.*done", text)
			require.Len(t, r.Mounts(r.Root), 1)
		})
	}
}
