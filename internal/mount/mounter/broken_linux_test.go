package mounter_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestMain(m *testing.M) { scratchnode.Main(m) }

func TestCleanupBrokenTakesOnlyWhatIsDeadOrStaysSilent(t *testing.T) {
	stalled := func(n *scratchnode.Node, path ...string) string {
		return n.ServedFUSE(scratchnode.Server{StallUntil: time.Now().Add(2500 * time.Millisecond)}, path...).Path
	}
	for name, c := range map[string]struct {
		mount func(n *scratchnode.Node, path string)
		took  bool
		left  int
	}{
		"nothing": {mount: func(*scratchnode.Node, string) {}},
		"healthy": {mount: func(n *scratchnode.Node, path string) { n.HealthyFUSE(path) }, left: 1},
		"failing": {mount: func(n *scratchnode.Node, path string) { n.ErringFUSE(unix.EIO, path) }, left: 1},
		"no answer to statfs": {
			mount: func(n *scratchnode.Node, path string) { n.ServedFUSE(scratchnode.Server{MuteStatfs: true}, path) }, left: 1,
		},
		"a last mount that answers late": {mount: func(n *scratchnode.Node, path string) { stalled(n, path) }, left: 1},
		"a last mount that stays silent": {mount: func(n *scratchnode.Node, path string) { n.HungFUSE(path) }, took: true},
		"a silent bind":                  {mount: func(n *scratchnode.Node, path string) { n.Bind(n.HungFUSE(n.Host, "staged").Path, path) }, took: true},
		"dead":                           {mount: func(n *scratchnode.Node, path string) { n.DeadFUSE(path) }, took: true},
		"dead twice":                     {mount: func(n *scratchnode.Node, path string) { n.DeadFUSE(path); n.DeadFUSE(path) }, took: true},
		"dead over healthy":              {mount: func(n *scratchnode.Node, path string) { n.HealthyFUSE(path); n.DeadFUSE(path) }, took: true, left: 1},
		"healthy over dead":              {mount: func(n *scratchnode.Node, path string) { n.DeadFUSE(path); n.HealthyFUSE(path) }, left: 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := scratchnode.NewNode(t, scratchnode.NoLoops)
			path := node.MountPoint()
			c.mount(node, path)

			took, err := mounter.CleanupBroken(engine.New(engine.Config{Silence: time.Second, LastMountSilence: 4 * time.Second}), path, nil)

			require.NoError(t, err)
			require.Equal(t, c.took, took)
			node.RequireMounted(c.left, path)
		})
	}
}
