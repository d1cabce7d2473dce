package reconstruct_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct"
)

func TestMain(m *testing.M) {
	engine.SetDefault(engine.New(engine.Config{Silence: 2 * time.Second}))
	scratchnode.Main(m)
}

func uidOf(pod string) types.UID { return types.UID(filepath.Base(pod)) }

func scan(t testing.TB, node *scratchnode.Node, opts ...reconstruct.Option) *reconstruct.Node {
	t.Helper()
	found, err := reconstruct.Scan(t.Context(), node.Root, opts...)
	require.NoError(t, err)
	return found
}

func scanPod(t *testing.T, node *scratchnode.Node, pod string) reconstruct.Pod {
	t.Helper()
	for _, found := range scan(t, node).Pods {
		if found.UID == uidOf(pod) {
			return found
		}
	}
	t.Fatalf("the scan lacks %s", pod)
	return reconstruct.Pod{}
}

// planRemoval plans as the kubelet does.
func planRemoval(t *testing.T, node *scratchnode.Node, pod string, opts ...reconstruct.PlanOption) *reconstruct.Plan {
	t.Helper()
	return scan(t, node, reconstruct.OnlyPods(uidOf(pod))).PlanRemoval([]types.UID{uidOf(pod)}, opts...)
}

func planRelease(t *testing.T, node *scratchnode.Node, pod string) *reconstruct.Plan {
	t.Helper()
	plan, err := scan(t, node).PlanRelease([]types.UID{uidOf(pod)})
	require.NoError(t, err)
	return plan
}

// kinds returns the kinds of a pod's obstacles, by path.
func kinds(pod reconstruct.Pod) map[string][]reconstruct.ObstacleKind {
	found := map[string][]reconstruct.ObstacleKind{}
	for _, obstacle := range pod.Obstacles {
		found[obstacle.Path] = append(found[obstacle.Path], obstacle.Kind)
	}
	return found
}

func keptPaths(plan *reconstruct.Plan) []string {
	var paths []string
	for _, kept := range plan.Kept {
		paths = append(paths, kept.Path)
	}
	return paths
}
