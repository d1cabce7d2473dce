package reconstruct_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/reconstruct"
)

// atEachSize runs a benchmark on a full node and on one of ten times that. The time per pod should be the same.
func atEachSize(b *testing.B, run func(b *testing.B, node *scratchnode.Node, fill func() []types.UID)) {
	for _, pods := range []int{250, 2500} {
		b.Run(fmt.Sprintf("pods=%d", pods), func(b *testing.B) {
			node := scratchnode.NewNode(b)
			b.ReportAllocs()
			run(b, node, func() (uids []types.UID) {
				for range pods {
					uids = append(uids, uidOf(node.CrowdedPod()))
				}
				require.Len(b, node.Mounts(node.Root+"/pods"), 10*pods)
				return uids
			})
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*pods), "µs/pod")
		})
	}
}

func BenchmarkScan(b *testing.B) {
	atEachSize(b, func(b *testing.B, node *scratchnode.Node, fill func() []types.UID) {
		uids := fill()
		for b.Loop() {
			require.Len(b, scan(b, node).Pods, len(uids))
		}
	})
}

// BenchmarkScanOnePod is what the kubelet pays for each orphan. Most of it is one read of the mount table.
func BenchmarkScanOnePod(b *testing.B) {
	atEachSize(b, func(b *testing.B, node *scratchnode.Node, fill func() []types.UID) {
		uids := fill()
		for b.Loop() {
			require.Len(b, scan(b, node, reconstruct.OnlyPods(uids[0])).Pods, 1)
		}
	})
}

// BenchmarkRemoval plans the removal of every pod, and applies the plan.
func BenchmarkRemoval(b *testing.B) {
	atEachSize(b, func(b *testing.B, node *scratchnode.Node, fill func() []types.UID) {
		for range b.N {
			b.StopTimer()
			uids := fill()
			found := scan(b, node)
			b.StartTimer()
			require.NoError(b, found.PlanRemoval(uids, reconstruct.BypassDriver()).Apply(b.Context()))
		}
		b.StopTimer()
		require.Empty(b, scan(b, node).Pods)
	})
}
