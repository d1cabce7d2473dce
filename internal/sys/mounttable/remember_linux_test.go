package mounttable

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestMain(m *testing.M) { scratchnode.Main(m) }

func TestAMountMadeAtOurRequestIsRecalledWithoutTheTable(t *testing.T) {
	for fstype, mount := range map[string]func(node *scratchnode.Node, path string){
		"tmpfs":       func(node *scratchnode.Node, path string) { node.Tmpfs(path) },
		"ext4":        func(node *scratchnode.Node, path string) { node.Disk(path) },
		"fuse.faults": func(node *scratchnode.Node, path string) { node.HungFUSE(path) },
		Bind:          func(node *scratchnode.Node, path string) { node.Bind(node.Tmpfs(node.Host, "source"), path) },
	} {
		t.Run(fstype, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			reader, path := NewReader(deadline.NewGuard(deadline.RealClock{})), node.MountPoint()
			node.Must(reader.Remember(path, fstype, func() error { mount(node, path); return nil }))
			e, err := dirfd.Open(path)
			require.NoError(t, err)
			defer e.Close()

			m, err := reader.Recall(e)

			require.NoError(t, err)
			assert.Zero(t, reader.readings)
			listed := node.Mounts(path)[0]
			assert.Equal(t, listed.ID, strconv.Itoa(m.ID))
			assert.Equal(t, listed.Type, m.Type)
		})
	}
}
