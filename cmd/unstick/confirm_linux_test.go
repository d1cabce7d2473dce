package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

// silentVolume gives a new pod the last mount of a FUSE daemon that has stalled.
func (r *rig) silentVolume() (pod, target string) {
	pod = r.startedPod("shop", "db-0")
	r.Driver(scratchnode.CSIDriver).Register()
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

func TestAListOfDeletedPodsDoesNotConfirmALossOfWrites(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod, target := r.silentVolume()
	bucket := r.stuck(pod)
	release := []string{"release", "--deleted", briefly, "--pods", r.list(item(pod, "shop", "db-0", deletedAgo(day)))}
	answering := func(code int, answer string) result {
		keyboard, terminal := r.terminal()
		_, err := keyboard.WriteString(answer + "\n")
		require.NoError(t, err)
		cmd := r.command(release...)
		cmd.Stdin = terminal
		return r.runCommand(code, cmd)
	}

	require.Contains(t, answering(exitFailed, "no").stderr, "may lose")
	r.RequireMounted(1, bucket)

	require.Contains(t, r.run(exitProblems, append(release, "--timeout=5s")...).stdout, "give --yes to take it")
	r.RequireGone(bucket)
	r.RequireMounted(1, target)

	answering(exitClean, "yes")
	r.RequireMounted(0, target)
}

func TestAProgramsPlanWaitsForASilentDaemon(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod, target := r.silentVolume()
	subPath := r.StalledFUSE(pod, "volume-subpaths/host/app/0").Path
	node, err := reconstruct.Scan(t.Context(), r.Root, reconstruct.WithProbeTimeout(time.Second))
	require.NoError(t, err)
	release, err := node.PlanRelease([]types.UID{types.UID(uid(pod))})
	require.NoError(t, err)

	for _, plan := range []*reconstruct.Plan{node.PlanRemoval([]types.UID{types.UID(uid(pod))}, reconstruct.BypassDriver()), release} {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		require.ErrorIs(t, plan.Apply(ctx), mountutil.ErrPending)
		cancel()
		require.Equal(t, codes.MayLoseWrites, plan.Warnings[len(plan.Warnings)-1].Code)
		r.RequireMounted(1, target)
		r.RequireGone(subPath)
	}
}
