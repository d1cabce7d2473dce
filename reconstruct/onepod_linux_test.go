package reconstruct_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct"
)

func TestAScanOfOnePodIsEnoughToReleaseIt(t *testing.T) {
	scratchnode.NeedRoot(t)
	node := scratchnode.NewNode(t)
	dir := node.UniquePod()
	uid := types.UID(filepath.Base(dir))
	dead := node.DeadFUSE(node.PodVolume(dir, "empty-dir", "scratch"), "bucket").Path
	other := node.ServedFUSE(scratchnode.Server{}, node.PodVolume(node.UniquePod(), "nfs", "share"))
	before := other.Requests()
	scan := func() *reconstruct.Node {
		found, err := reconstruct.Scan(t.Context(), node.Root, reconstruct.OnePod(uid))
		require.NoError(t, err)
		require.Len(t, found.Pods, 1)
		return found
	}
	idle := scan()
	plan, err := idle.PlanRelease([]types.UID{uid})
	require.NoError(t, err)

	container := node.RunIn(dir)
	require.ErrorContains(t, plan.Apply(t.Context()), "has processes now")
	_, err = scan().PlanRelease([]types.UID{uid})
	require.ErrorContains(t, err, "has processes")
	node.RequireMounted(1, dead)

	container.Stop()
	diagnosis := idle.Diagnose(&reconstruct.PodList{At: time.Now(), Pods: map[types.UID]reconstruct.ListedPod{uid: {DeletedAt: time.Now()}}})
	require.Len(t, diagnosis.Findings, 1)
	require.True(t, diagnosis.Next[uid].Safe)
	plan, err = scan().PlanRelease([]types.UID{uid})
	require.NoError(t, err)
	require.NoError(t, plan.Apply(t.Context()))

	node.RequireMounted(0, dead)
	require.Equal(t, before, other.Requests())
}
