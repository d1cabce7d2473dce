package promises_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

func TestEmptyDirectoriesBeneathAVolumeAreNoData(t *testing.T) {
	for name, cover := range map[string]func(node *scratchnode.Node, path string){
		"no mount":  func(*scratchnode.Node, string) {},
		"one mount": func(node *scratchnode.Node, path string) { node.Tmpfs(path) },
		"a tree that has to be evicted": func(node *scratchnode.Node, path string) {
			host := node.HostDir("file")
			node.Tmpfs(host, "submount")
			node.RecursiveBind(host, path)
		},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			path := node.MountPoint()
			node.Mkdir(path, "a", "b", "c")
			node.Mkdir(path, "d")
			cover(node, path)
			others := node.MountsOutside(path)

			require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))

			node.RequireGone(path)
			assert.Equal(t, others, node.MountsOutside(path))
		})
	}
}

func TestEmptyDirectoriesStayBesideAFile(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.Fill(node.MountPoint(), "z/data")
	empty := node.Mkdir(path, "a", "pg_tblspc")
	node.Tmpfs(path)

	require.ErrorIs(t, mountutil.Cleanup(t.Context(), path, nil), mountutil.ErrNotEmpty)

	node.RequireIntact(path)
	assert.DirExists(t, empty)
}

func TestEmptyDirectoriesStayInWhatIsNoMountPoint(t *testing.T) {
	node := scratchnode.NewNode(t)
	empty := node.Mkdir(node.Host, "spool", "incoming")

	require.ErrorIs(t, mountutil.Cleanup(t.Context(), filepath.Dir(empty), nil), mountutil.ErrNotEmpty)

	assert.DirExists(t, empty)
}

func TestAChildThatACrashLeftInAStagingDirectoryGoes(t *testing.T) {
	for _, staging := range []string{
		"kubernetes.io/local-volume/mounts/pv",
		"kubernetes.io/iscsi/iface-default/127.0.0.1:3260-iqn.2026-01.example:disk-lun-0",
		"kubernetes.io/fc/50060e801049cfd1-lun-0",
	} {
		node := scratchnode.NewNode(t)
		host, path := node.HostDir("file"), node.Mkdir(node.Root, "plugins", staging)
		node.Bind(host, path, "a", "child")

		require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))

		node.RequireGone(path)
		node.RequireIntact(host)
	}
}

func TestTearDownNamesAReadOnlySnapshot(t *testing.T) {
	scratchnode.NeedProgram(t, "btrfs")
	node := scratchnode.NewNode(t)
	device := node.Device(128)
	node.Run("mkfs.btrfs", "-q", device)
	node.Mount(device, "btrfs", 0, "", node.Root, "pods")
	dir := node.EmptyDir()
	live, snapshot := filepath.Join(dir, "live"), filepath.Join(dir, "snapshot")
	node.Run("btrfs", "subvolume", "create", live)
	node.Write("", live, "deep", "file")
	node.Run("btrfs", "subvolume", "snapshot", "-r", live, snapshot)

	require.ErrorContains(t, emptydir.TearDown(t.Context(), dir), "read-only btrfs snapshot")

	assert.NoDirExists(t, live)
	node.Run("btrfs", "subvolume", "delete", snapshot)
	require.NoError(t, emptydir.TearDown(t.Context(), dir))
}
