package promises_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/subpath"
)

const callersBug = "a bug in the caller's code"

type panickingMounter struct{ mountutil.Interface }

func (panickingMounter) Unmount(string) error { panic(callersBug) }

func (panickingMounter) MountSensitive(string, string, string, []string, []string) error {
	panic(callersBug)
}

// The kubelet recovers from a panic in a volume's operation. On any other goroutine it would end the process.
func TestAPanicInTheCallersCodeReachesTheCallersGoroutine(t *testing.T) {
	node := scratchnode.NewNode(t)
	broken, ctx := panickingMounter{mountutil.New("")}, t.Context()
	observer := func(mountutil.Event) { panic(callersBug) }
	path, pod := node.Tmpfs(node.MountPoint()), node.Pod()
	node.Tmpfs(pod, "volume-subpaths", "pv", "app", "0")

	for name, call := range map[string]func() error{
		"Cleanup":       func() error { return mountutil.Cleanup(ctx, path, broken) },
		"TearDown":      func() error { return emptydir.TearDown(ctx, node.Tmpfs(node.EmptyDir()), emptydir.WithMounter(broken)) },
		"CleanSubPaths": func() error { return subpath.New(broken).CleanSubPaths(pod, "pv") },
		"EnsureMounted": func() error {
			return mountutil.EnsureMounted(ctx, broken, mountutil.Spec{Source: "tmpfs", Target: node.MountPoint(), FSType: "tmpfs"})
		},
		"an observer": func() error {
			dir := node.EmptyDir()
			node.Tmpfs(dir, "deep", "down")
			return emptydir.TearDown(ctx, dir, emptydir.WithObserver(observer))
		},
		"a plan": func() error {
			other := scratchnode.NewNode(t)
			other.DeadFUSE(other.CSIVolume(other.Pod(), "pv"))
			found, err := reconstruct.Scan(ctx, other.Root)
			require.NoError(t, err)
			plan, err := found.PlanRelease([]types.UID{found.Pods[0].UID}, reconstruct.WithMounter(broken))
			require.NoError(t, err)
			return plan.Apply(ctx)
		},
	} {
		assert.PanicsWithValue(t, callersBug, func() { t.Log(call()) }, name)
	}

	require.NoError(t, mountutil.Cleanup(ctx, path, nil))
}
