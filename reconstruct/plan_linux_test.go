package reconstruct_test

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

func TestAPlanThatCannotBeAppliedIsAnErrorAndChangesNothing(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	files := node.Fill(node.PodVolume(pod, "empty-dir", "scratch"), "own")
	text, err := json.Marshal(planRemoval(t, node, pod))
	require.NoError(t, err)
	var decoded reconstruct.Plan
	require.NoError(t, json.Unmarshal(text, &decoded))
	changed, moved, added := planRemoval(t, node, pod), planRemoval(t, node, pod), planRemoval(t, node, pod)
	changed.Steps[1].Path = node.Host
	slices.Reverse(moved.Steps)
	added.Steps = append(added.Steps, added.Steps[0])

	for _, plan := range []*reconstruct.Plan{&decoded, {}, nil} {
		require.ErrorContains(t, plan.Apply(t.Context()), "scan and plan again")
	}
	for _, plan := range []*reconstruct.Plan{changed, moved, added} {
		require.ErrorContains(t, plan.Apply(t.Context()), "may only be taken out")
	}

	node.RequireIntact(files)
}

func TestAStepThatIsTakenOutDoesNotRunAndHoldsBackWhatNeedsIt(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	spared, other := node.Fill(node.PodVolume(pod, "empty-dir", "a"), "own"), node.Fill(node.PodVolume(pod, "empty-dir", "b"), "own")
	var told []string
	plan := planRemoval(t, node, pod, reconstruct.WithStepObserver(func(step reconstruct.Step, _ error) { told = append(told, step.Path) }))
	plan.Steps = plan.Steps[1:]

	require.ErrorContains(t, plan.Apply(t.Context()), "taken out of the plan")

	require.Equal(t, []string{other, pod}, told)
	node.RequireIntact(spared)
	node.RequireGone(other)
}

func TestAReleaseCanLeaveThePersistentVolumesOut(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	volume, own := node.DeadFUSE(node.CSIVolume(pod, "pv")).Path, node.DeadFUSE(node.PodVolume(pod, "empty-dir", "scratch"), "bucket").Path
	plan := planRelease(t, node, pod)
	plan.Steps = slices.DeleteFunc(plan.Steps, func(step reconstruct.Step) bool { return step.Persistent })

	require.NoError(t, plan.Apply(t.Context()))

	node.RequireMounted(1, volume)
	node.RequireGone(own)
}

func TestAnEmptyChoiceOfPodsPrunesNone(t *testing.T) {
	node := scratchnode.NewNode(t)
	living, orphan, staged := node.Pod(), node.EmptyDir(), node.Tmpfs(node.CSIStaged("pv"))
	prune := reconstruct.Prune{Listed: []types.UID{uidOf(living)}, ListedAt: time.Now(), Only: []types.UID{}}

	plan, err := scan(t, node).PlanPrune(prune, reconstruct.BypassDriver())
	require.NoError(t, err)
	require.NoError(t, plan.Apply(t.Context()))

	require.FileExists(t, filepath.Join(orphan, "pid"))
	node.RequireMounted(1, staged)
}

func TestAnOptionThatAPlannerWouldIgnoreIsAnError(t *testing.T) {
	node := scratchnode.NewNode(t)
	uids := []types.UID{uidOf(node.Pod())}
	found := scan(t, node)
	planners := map[string]func(reconstruct.PlanOption) error{
		"removal": func(o reconstruct.PlanOption) error { return found.PlanRemoval(nil, o).Apply(t.Context()) },
		"release": func(o reconstruct.PlanOption) error { _, err := found.PlanRelease(uids, o); return err },
		"reset":   func(o reconstruct.PlanOption) error { _, err := found.PlanReset(o); return err },
		"prune": func(o reconstruct.PlanOption) error {
			_, err := found.PlanPrune(reconstruct.Prune{Listed: uids, ListedAt: time.Now()}, o)
			return err
		},
	}
	for name, c := range map[string]struct {
		option reconstruct.PlanOption
		takers []string
	}{
		"BypassDriver": {reconstruct.BypassDriver(), []string{"removal", "prune", "reset"}},
		"WithForce":    {reconstruct.WithForce(), []string{"release"}},
		"SkipRefused":  {reconstruct.SkipRefused(), []string{"release"}},
		"WithStaged":   {reconstruct.WithStaged(), []string{"release"}},
		"WithPodList":  {reconstruct.WithPodList(nil), []string{"release", "removal"}},
		"DiscardFiles": {reconstruct.DiscardFiles(), []string{"reset"}},
		"Confirmed":    {reconstruct.Confirmed(), []string{"release", "removal", "prune", "reset"}},
	} {
		for planner, plan := range planners {
			if slices.Contains(c.takers, planner) {
				require.NoError(t, plan(c.option), "%s, %s", planner, name)
			} else {
				require.ErrorContains(t, plan(c.option), "no use for "+name, planner)
			}
		}
	}
}

func TestAProgramCanTellDeadFromFailingAndSilent(t *testing.T) {
	node := scratchnode.NewNode(t)
	type verdict struct {
		failure          codes.Failure
		persistent, safe bool
	}
	want := map[string]verdict{
		node.DeadFUSE(node.CSIVolume(node.Pod(), "a")).Path:                 {codes.Dead, true, true},
		node.ErringFUSE(unix.EIO, node.CSIVolume(node.Pod(), "b")).Path:     {codes.Failing, true, false},
		node.StalledFUSE(node.CSIVolume(node.Pod(), "c")).Path:              {codes.Silent, true, false},
		node.DeadFUSE(node.CSIStaged("d")).Path:                             {codes.Dead, true, true},
		node.ErringFUSE(unix.EIO, node.CSIStaged("e")).Path:                 {codes.Failing, true, false},
		node.StalledFUSE(node.CSIStaged("f")).Path:                          {codes.Silent, true, false},
		node.StalledFUSE(node.EmptyDir(), "bucket").Path:                    {codes.Silent, false, true},
		node.ErringFUSE(unix.EIO, node.Pod(), "volume-subpaths/v/c/0").Path: {codes.Failing, false, true},
	}
	node.Listen(node.Root, "plugins_registry", scratchnode.CSIDriver+"-reg.sock")
	found, list := scan(t, node), &reconstruct.PodList{At: time.Now(), Pods: map[types.UID]reconstruct.ListedPod{}}
	for _, pod := range found.Pods {
		list.Pods[pod.UID] = reconstruct.ListedPod{DeletedAt: time.Now()}
		o := pod.Obstacles[0]
		require.Equal(t, want[o.Path].failure, o.Failure, o.Path)
		require.Equal(t, want[o.Path].persistent, o.Persistent, o.Path)
	}

	got := map[string]verdict{}
	for _, f := range found.Diagnose(list).Findings {
		if f.Severity != codes.Note {
			got[f.Path] = verdict{f.Failure, f.Persistent, f.Advice.Safe}
		}
	}

	require.Equal(t, want, got)
}

func TestAPlanStopsForAContainerThatHasMountedThePodsFiles(t *testing.T) {
	node := scratchnode.NewNode(t)
	scratchnode.NeedRoot(t)
	pod := node.Pod()
	files := node.Fill(node.PodVolume(pod, "empty-dir", "scratch"), "own")
	plan := scan(t, node).PlanRemoval([]types.UID{uidOf(pod)})

	node.BindElsewhere(scratchnode.PrivateNamespace, files, node.Host+"/rootfs/data")

	require.ErrorContains(t, plan.Apply(t.Context()), "has processes now")
	node.RequireIntact(files)
}

func TestAReleaseLeavesASilentVolumeWhoseServerHasBegunToAnswerWithErrors(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	volume := node.ServedFUSE(scratchnode.Server{Errno: unix.EIO, Delay: time.Second}, node.CSIVolume(pod, "pv"))
	plan, err := scan(t, node, reconstruct.WithProbeTimeout(200*time.Millisecond)).PlanRelease([]types.UID{uidOf(pod)}, reconstruct.Confirmed())
	require.NoError(t, err)
	volume.Become(scratchnode.Server{Errno: unix.EIO})
	node.Eventually("it answers", func() bool {
		return slices.ContainsFunc(scanPod(t, node, pod).Obstacles, func(o reconstruct.Obstacle) bool { return o.Failure == codes.Failing })
	})

	require.ErrorContains(t, plan.Apply(t.Context()), "answers again")

	node.RequireMounted(1, volume.Path)
}
