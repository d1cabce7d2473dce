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

func TestDropRefusesOnlyAVolumeWithAForeignMount(t *testing.T) {
	for name, c := range map[string]struct {
		mount func(node *scratchnode.Node, volume string)
		want  error
	}{
		"no mount":             {func(*scratchnode.Node, string) {}, nil},
		"the kubelet's tmpfs":  {func(n *scratchnode.Node, dir string) { n.Tmpfs(dir) }, nil},
		"another volume's":     {func(n *scratchnode.Node, dir string) { n.Tmpfs(dir+"2", "data") }, nil},
		"a bind in it":         {func(n *scratchnode.Node, dir string) { n.Bind(n.HostDir("db"), dir, "a/b") }, ErrStillMounted},
		"a bind on it":         {func(n *scratchnode.Node, dir string) { n.Bind(n.HostDir("db"), dir) }, ErrStillMounted},
		"a hung mount, inside": {func(n *scratchnode.Node, dir string) { n.HungFUSE(n.Tmpfs(dir), "bucket") }, ErrStillMounted},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			pod := node.Pod()
			c.mount(node, node.PodVolume(pod, "empty-dir", "scratch"))
			pods, v := open(t, pod)
			require.NoError(t, pods.Place(v))
			foreign, err := pods.Foreign()
			require.NoError(t, err)

			require.ErrorIs(t, pods.Drop(v, foreign), c.want)

			require.Equal(t, State{VolumeDir: v.Pod + "/volumes/kubernetes.io~empty-dir/scratch", Held: c.want != nil}, pods.Look(v))
		})
	}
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
