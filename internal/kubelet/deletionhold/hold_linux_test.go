package deletionhold

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestMain(m *testing.M) { scratchnode.Main(m) }

func open(t *testing.T, pod string) (Pods, Volume) {
	pods, err := Open(filepath.Dir(pod))
	require.NoError(t, err)
	t.Cleanup(pods.Close)
	return pods, Volume{Pod: filepath.Base(pod), Name: "scratch"}
}

func TestPlaceWritesOnlyInThePodsOwnDirectory(t *testing.T) {
	for name, lead := range map[string]func(node *scratchnode.Node, host, pod string){
		"a symlink": func(n *scratchnode.Node, host, pod string) { n.Symlink(host, pod, "volume-subpaths") },
		"a mount":   func(n *scratchnode.Node, host, pod string) { n.Bind(host, pod, "volume-subpaths/scratch") },
		"no pod":    func(n *scratchnode.Node, _, pod string) { n.Must(os.RemoveAll(pod)) },
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			pod, host := node.Pod(), node.HostDir()
			lead(node, host, pod)
			pods, v := open(t, pod)

			require.Error(t, pods.Place(v))

			entries, err := os.ReadDir(host)
			require.NoError(t, err)
			require.Empty(t, entries)
		})
	}
}
