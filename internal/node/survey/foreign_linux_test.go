package survey_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/deletionhold"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/mounttable"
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

func TestTheFilterPassesEveryChangeOfAForeignMount(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod, hosts := node.Pod(), node.Tmpfs(node.Host, "memory")
	filter := survey.NewForeignMountFilter(filepath.Dir(pod))
	volume := func(name string) string { return node.PodVolume(pod, "empty-dir", name) }
	_, canFilter := mounttable.UniqueIDs()
	require.True(t, filter.Matters())
	for _, step := range []struct {
		what    string
		mount   func() string
		matters bool
	}{
		{"a mount elsewhere", func() string { return node.Tmpfs(node.Host, "rootfs") }, false},
		{"a persistent volume", func() string { return node.Tmpfs(node.CSIVolume(pod, "db")) }, false},
		{"the kubelet's tmpfs", func() string { return node.Tmpfs(volume("a")) }, false},
		{"a second tmpfs on it", func() string { return node.Tmpfs(volume("a")) }, true},
		{"a tmpfs in a volume", func() string { return node.Tmpfs(volume("b"), "data") }, true},
		{"a bind on a volume", func() string { return node.Bind(node.HostDir("db"), volume("c")) }, true},
		{"a bind of the host's tmpfs", func() string { return node.Bind(hosts, volume("d")) }, true},
	} {
		point := step.mount()
		require.Equal(t, step.matters || !canFilter, filter.Matters(), step.what)
		node.Must(unix.Unmount(point, 0))
		require.Equal(t, step.matters || !canFilter, filter.Matters(), "the unmount of %s", step.what)
		step.mount()
		filter.Matters()
	}
	require.True(t, filter.Matters(), "a change in which no mount came or went")
}
