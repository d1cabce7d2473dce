package promises_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/reconstruct"
)

// As when the kubelet's directories are copied to a new disk, and that is mounted while pods still have volumes.
func TestAMountThatAnotherFileSystemCoversIsNoSuccess(t *testing.T) {
	type call struct {
		inPod string
		do    func(t *testing.T, node *scratchnode.Node, pod, path string) error
	}
	for name, call := range map[string]call{
		"Cleanup": {"volumes/kubernetes.io~nfs/data", func(t *testing.T, _ *scratchnode.Node, _, path string) error {
			return mountutil.Cleanup(t.Context(), path, nil)
		}},
		"TearDown": {"volumes/kubernetes.io~empty-dir/data/inside", func(t *testing.T, _ *scratchnode.Node, _, path string) error {
			return emptydir.TearDown(t.Context(), filepath.Dir(path))
		}},
		"CleanSubPaths": {"volume-subpaths/data/app/0", func(_ *testing.T, _ *scratchnode.Node, pod, _ string) error {
			return subpaths.CleanSubPaths(pod, "data")
		}},
		"Apply": {"volumes/kubernetes.io~nfs/data", func(t *testing.T, node *scratchnode.Node, pod, _ string) error {
			found, err := reconstruct.Scan(t.Context(), node.Root)
			require.NoError(t, err)
			return found.PlanRemoval([]types.UID{types.UID(filepath.Base(pod))}).Apply(t.Context())
		}},
	} {
		for copied, fill := range map[string]func(node *scratchnode.Node, pod, path string){
			"nothing":             func(*scratchnode.Node, string, string) {},
			"the pod's directory": func(node *scratchnode.Node, pod, _ string) { node.Mkdir(pod) },
			"the mount point":     func(node *scratchnode.Node, _, path string) { node.Mkdir(path) },
			"a new mount":         func(node *scratchnode.Node, _, path string) { node.Tmpfs(path) },
		} {
			for _, over := range []string{".", "pods"} {
				t.Run(name+"/the cover has "+copied+"/over "+over, func(t *testing.T) {
					node := scratchnode.NewNode(t)
					pod := node.Pod()
					path := node.Fill(node.Tmpfs(pod, call.inPod), "file")
					cover := node.Tmpfs(node.Root, over)
					node.Mkdir(node.Root, "pods")
					fill(node, pod, path)

					for range 2 {
						require.ErrorContains(t, call.do(t, node, pod, path), "covers "+cover+";")
					}

					node.RequireMounted(1, path)
					node.Must(unix.Unmount(cover, 0))
					node.RequireIntact(path)
					require.NoError(t, call.do(t, node, pod, path))
					node.RequireGone(path)
				})
			}
		}
	}
}

func TestFilesInACoverDoNotPassForTheOnlyThingLeft(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.Tmpfs(node.MountPoint())
	cover := node.Tmpfs(node.Root, "pods")
	file := node.Write("copied", path, "file")

	err := mountutil.Cleanup(t.Context(), path, nil)

	require.ErrorContains(t, err, "covers "+cover+";")
	require.NotErrorIs(t, err, mountutil.ErrNotEmpty)
	_, err = os.Stat(file)
	require.NoError(t, err)
}
