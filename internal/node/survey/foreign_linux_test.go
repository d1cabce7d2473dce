package survey_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/kubelet/deletionhold"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestDropRefusesOnlyAVolumeWithAForeignMount(t *testing.T) {
	for name, c := range map[string]struct {
		mount func(node *scratchnode.Node, volume string)
		want  error
	}{
		"no mount":             {func(*scratchnode.Node, string) {}, nil},
		"the kubelet's tmpfs":  {func(n *scratchnode.Node, dir string) { n.Tmpfs(dir) }, nil},
		"another volume's":     {func(n *scratchnode.Node, dir string) { n.Tmpfs(dir+"2", "data") }, nil},
		"a bind in it":         {func(n *scratchnode.Node, dir string) { n.Bind(n.HostDir("db"), dir, "a/b") }, deletionhold.ErrStillMounted},
		"a bind on it":         {func(n *scratchnode.Node, dir string) { n.Bind(n.HostDir("db"), dir) }, deletionhold.ErrStillMounted},
		"a hung mount, inside": {func(n *scratchnode.Node, dir string) { n.HungFUSE(n.Tmpfs(dir), "bucket") }, deletionhold.ErrStillMounted},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			pod := node.Pod()
			c.mount(node, node.PodVolume(pod, "empty-dir", "scratch"))
			pods, err := deletionhold.Open(filepath.Dir(pod))
			require.NoError(t, err)
			t.Cleanup(pods.Close)
			v := deletionhold.Volume{Pod: filepath.Base(pod), Name: "scratch"}
			require.NoError(t, pods.Place(v))
			foreign, err := survey.VolumesWithForeignMounts(engine.Default(), pods)
			require.NoError(t, err)

			require.ErrorIs(t, pods.Drop(v, foreign), c.want)

			require.Equal(t, deletionhold.State{VolumeDir: v.Pod + "/volumes/kubernetes.io~empty-dir/scratch", Held: c.want != nil}, pods.Look(v))
		})
	}
}
