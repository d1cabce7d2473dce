package csidriver_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/test/csidriver"
)

func (n *node) restore() error {
	return csidriver.New(csidriver.Config{Images: n.images, Mounter: mountutil.New("")}).Restore(n.t.Context())
}

func TestRunningPodsReadTheirDataAfterTheDriversRestart(t *testing.T) {
	scratchnode.NeedProgram(t, "bindfs")
	n := newNode(t, mountutil.New(""))
	n.parameters = map[string]string{"fuse": "bindfs"}
	writer := n.fileSystem("db")
	writer.staging = n.CSIStaged("db")
	reader := *writer
	require.NoError(t, writer.stage())
	run := func(v *volume, readOnly bool) *scratchnode.Container {
		pod := n.UniquePod()
		v.target = n.CSIVolume(pod, "db")
		require.NoError(t, v.publish(readOnly))
		return n.RunContainer(pod, scratchnode.Workload{Name: "app", Mounts: []scratchnode.VolumeMount{{Source: v.target, Path: "/data"}}})
	}
	writes, reads := run(writer, false), run(&reader, true)
	n.Write("precious", writes.Path("/data/rows"))
	require.NoError(t, mountutil.Abort(t.Context(), writer.staging))
	require.NotEqual(t, "precious", reads.Read("/data/rows"))

	require.NoError(t, n.restore())

	require.Equal(t, "precious", reads.Read("/data/rows"))
	require.ErrorIs(t, os.Remove(reads.Path("/data/rows")), unix.EROFS)
	require.NoError(t, os.Remove(writes.Path("/data/rows")))
	writes.Stop()
	reads.Stop()
	require.NoError(t, reader.unpublish())
	writer.down()
	require.NoError(t, n.restore())
	require.Len(t, n.Mounts(n.Root), 1, "only the kubelet's root is left")
}

func TestNothingIsPublishedAgainAfterAReboot(t *testing.T) {
	scratchnode.NeedProgram(t, "bindfs")
	n := newNode(t, mountutil.New(""))
	n.parameters = map[string]string{"fuse": "bindfs"}
	v := n.fileSystem("db").up()
	require.NoError(t, unix.Unmount(v.target, 0))

	require.NoError(t, n.restore())

	require.Empty(t, n.Mounts(v.target))
	requests, err := os.ReadDir(filepath.Join(n.images, ".published"))
	require.NoError(t, err)
	require.Empty(t, requests)
	v.down()
}
