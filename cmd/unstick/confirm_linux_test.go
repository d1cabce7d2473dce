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

	unasked := r.command(release...)
	unasked.WaitDelay = time.Minute // it waits for the daemon for as long as an unmount may take
	text := r.runCommand(exitProblems, unasked).stdout
	require.Regexp(t, "(?s)give --yes to take it.*FAILED.*or give --yes to take the mount", text)
	require.NotContains(t, text, "call again later")
	require.NotContains(t, text, "finishes each")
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
		require.True(t, warnsOf(plan, codes.MayLoseWrites))
		r.RequireMounted(1, target)
		r.RequireGone(subPath)
	}
}

func TestAListOfDeletedPodsDoesNotConfirmAnAbort(t *testing.T) {
	for name, place := range map[string]func(r *rig, pod string) string{
		"a volume":       func(r *rig, pod string) string { return r.CSIVolume(pod, "pv") },
		"in an emptyDir": func(r *rig, pod string) string { return r.Mkdir(r.PodVolume(pod, "empty-dir", "scratch"), "bucket") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			pod := r.startedPod("shop", "db-0")
			target := place(r, pod)
			process := r.killedIn(pod, target)
			release := []string{"release", "db-0", "--force", briefly, "--pods", r.list(item(pod, "shop", "db-0", deletedAgo(day)))}

			got := r.run(exitFailed, release...)

			require.Contains(t, got.stderr, "nothing was changed")
			require.Contains(t, got.stdout, "not stored yet are lost")
			require.NotContains(t, got.stdout, "last mount")
			require.Contains(t, r.scan(exitProblems, briefly).verdicts(), "stuck hung-mount", "an abort would have left it dead")

			r.run(exitClean, append(release, "--yes")...)
			require.ErrorContains(t, process.Wait(), "killed")
			r.RequireMounted(0, target)
		})
	}
}

func TestAStalledMountInAnEmptyDirStillExposesDataAndGoesWithAWarning(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod := r.startedPod("shop", "db-0")
	bucket := r.StalledFUSE(r.PodVolume(pod, "empty-dir", "scratch"), "bucket").Path
	list := r.list(item(pod, "shop", "db-0", deletedAgo(day)))

	require.Equal(t, []string{"data-at-risk exposed-data", "stuck hung-mount"}, r.scan(exitProblems, briefly, "--pods", list).verdicts())
	require.Regexp(t, "(?s)WARNING.*not stored yet may be lost.*done", r.run(exitClean, "release", "--deleted", briefly, "--pods", list).stdout)
	r.RequireGone(bucket)
}

func TestAPlanWarnsOfEachWorkingDaemonThatItEnds(t *testing.T) {
	for name, args := range map[string]func(*rig) []string{
		"prune": func(r *rig) []string { return []string{"prune", "--min-age=0", "--pods", r.runningList()} },
		"reset": func(*rig) []string { return []string{"reset"} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			pod := r.Pod()
			scratch := r.PodVolume(pod, "empty-dir", "scratch")
			ending := []string{
				r.HealthyFUSE(r.CSIVolume(pod, "direct")).Path, r.HealthyFUSE(scratch, "bucket").Path,
				r.Bind(r.HealthyFUSE(r.CSIStaged("staged")).Path, r.CSIVolume(pod, "staged")),
			}
			r.DeadFUSE(scratch, "dead")
			r.Bind(r.HealthyFUSE(r.Host, "stays").Path, r.CSIVolume(pod, "shared"))

			got := decode[planReport](t, r.run(exitClean, append(args(r), "--bypass-driver", "--yes", "-o", "json")...))

			var warned []string
			for _, warning := range got.Warnings {
				require.Equal(t, codes.EndsDaemon, warning.Code)
				warned = append(warned, warning.Path)
			}
			require.ElementsMatch(t, ending, warned)
			r.RequireGone(pod)
		})
	}
}

func TestADaemonThatIsBehindKeepsItsLastMountAndTheErrorSaysWhatEndsThat(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	daemon := r.ServedFUSE(scratchnode.Server{MuteStatfs: true}, r.CSIVolume(r.Pod(), "pv"))
	reset := r.command("reset", "--yes", "--bypass-driver")
	reset.WaitDelay = time.Minute // it waits for the daemon for as long as an unmount may take

	require.Contains(t, r.runCommand(exitProblems, reset).stdout, "or the FUSE daemon has ended")
	r.RequireMounted(1, daemon.Path)

	daemon.Kill()
	r.run(exitClean, "reset", "--yes", "--bypass-driver")
}
