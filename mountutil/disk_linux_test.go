package mountutil_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/internal/testutil/testengine"
	"github.com/unstick/unstick/mountutil"
)

func TestCleanupLeavesADiskInUseAndNamesItsHolder(t *testing.T) {
	for _, c := range []struct {
		where    scratchnode.Namespace
		grip     scratchnode.Grip
		use      string
		hasChild bool
	}{
		{scratchnode.Here, scratchnode.WorkingDirectory, "working directory", false},
		{scratchnode.SlaveNamespace, scratchnode.WorkingDirectory, "working directory", false},
		{scratchnode.Here, scratchnode.OpenFile, "open file", true},
		{scratchnode.Here, scratchnode.MappedFile, "mapped file", true},
		{scratchnode.Here, scratchnode.ThreadDirectory, "working directory", true},
		{scratchnode.SharedNamespace, scratchnode.Handle, "open file", true},
		{scratchnode.SlaveNamespace, scratchnode.WorkingDirectory, "working directory", true},
		{scratchnode.SlaveNamespace, scratchnode.RootDirectory, "root directory", true},
	} {
		t.Run(fmt.Sprintf("%s %s child=%t", c.where, c.grip, c.hasChild), func(t *testing.T) {
			node := scratchnode.NewNode(t)
			path := node.MountPoint()
			device := node.Disk(path)
			held := node.Fill(path, "data")
			if c.grip == scratchnode.MappedFile {
				held = filepath.Join(path, "data")
			}
			if c.hasChild {
				node.Tmpfs(path, "child")
			}
			holder := node.Hold(c.where, c.grip, held)
			before := node.Mounts(path)

			err := testengine.SkippingWaits(func() error { return mountutil.Cleanup(t.Context(), path, nil, mountutil.WithForce()) })

			var busy *mountutil.BusyError
			require.ErrorAs(t, err, &busy)
			assert.Equal(t, path, busy.Path)
			assert.Contains(t, busy.Holders, mountutil.Holder{PID: holder.PID, Name: "mountutil.test", Use: c.use})
			assert.ErrorContains(t, err, "target is busy: ext4 on "+device+" is in use by pid ")
			assert.Equal(t, before, node.Mounts(path))

			holder.Stop()
			cleanUp(t, node, path, nil)
			assert.False(t, node.Claimed(device))
		})
	}
}

func TestCleanupNamesTheHolderWithAnyMounter(t *testing.T) {
	withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
		node := scratchnode.NewNode(t)
		path := node.MountPoint()
		node.Disk(path)
		holder := node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, path)

		var busy *mountutil.BusyError
		require.ErrorAs(t, testengine.SkippingWaits(func() error { return mountutil.Cleanup(t.Context(), path, mounter) }), &busy)

		require.Len(t, busy.Holders, 1)
		assert.Equal(t, holder.PID, busy.Holders[0].PID)
		node.RequireMounted(1, path)
	})
}

func TestCleanupLeavesAHeldDiskThatIsCoveredOrHidden(t *testing.T) {
	for name, cover := range map[string]func(node *scratchnode.Node, path string){
		"hidden":  func(node *scratchnode.Node, _ string) { node.HideMounts() },
		"covered": func(node *scratchnode.Node, path string) { node.Propagate(unix.MS_SHARED, path); node.Tmpfs(path) },
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t, scratchnode.PrivateRoot)
			path := node.MountPoint()
			node.Disk(path)
			node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, path)
			cover(node, path)
			before := node.Mounts(path)

			var busy *mountutil.BusyError
			require.ErrorAs(t, testengine.SkippingWaits(func() error { return mountutil.Cleanup(t.Context(), path, nil) }), &busy)

			assert.Equal(t, before, node.Mounts(path))
		})
	}
}

func TestCleanupLeavesADiskThatALoopDeviceHolds(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.MountPoint()
	node.Disk(path)
	loop := node.Losetup(node.Write(string(make([]byte, 4096)), path, "image"))
	node.Tmpfs(path, "child")

	require.ErrorContains(t, mountutil.Cleanup(t.Context(), path, nil), loop)

	node.RequireMounted(1, path)
}

func TestCleanupLeavesADiskWhoseHolderCannotBeSeen(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.MountPoint()
	node.Disk(path)
	// A descriptor on its way through a socket belongs to no process.
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer func() { assert.NoError(t, unix.Close(sockets[0])); assert.NoError(t, unix.Close(sockets[1])) }()
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	require.NoError(t, unix.Sendmsg(sockets[0], []byte{0}, unix.UnixRights(fd), nil, 0))
	require.NoError(t, unix.Close(fd))

	var busy *mountutil.BusyError
	require.ErrorAs(t, mountutil.Cleanup(t.Context(), path, nil), &busy)

	node.RequireMounted(1, path)
}

func TestCleanupIgnoresAHolderOfAnotherMountOfTheDisk(t *testing.T) {
	node := scratchnode.NewNode(t)
	staged := filepath.Join(node.Root, "plugins", "staged")
	node.Disk(staged)
	node.Tmpfs(staged, "child")
	node.Hold(scratchnode.SlaveNamespace, scratchnode.WorkingDirectory, staged)

	cleanUp(t, node, node.RecursiveBind(staged, node.MountPoint()), nil)
}

func TestAnUnmountThatIsStillFlushingIsPending(t *testing.T) {
	for name, remove := range map[string]func(t *testing.T, node *scratchnode.Node, path string) error{
		"unmounted": func(t *testing.T, _ *scratchnode.Node, path string) error {
			return mountutil.Cleanup(soon(t), path, nil)
		},
		"by a wrapper": func(t *testing.T, _ *scratchnode.Node, path string) error {
			return mountutil.Cleanup(soon(t), path, &scratchnode.Recorder{Interface: mountutil.New("")})
		},
		"evicted": func(t *testing.T, node *scratchnode.Node, path string) error {
			node.HideMounts()
			return mountutil.Cleanup(soon(t), path, nil)
		},
		"in an emptyDir": func(t *testing.T, _ *scratchnode.Node, path string) error {
			return emptydir.TearDown(soon(t), filepath.Dir(path))
		},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t, scratchnode.PrivateRoot)
			path := node.MountPoint()
			flush := node.SlowDisk(path)

			require.ErrorIs(t, testengine.SkippingWaits(func() error { return remove(t, node, path) }), mountutil.ErrPending)
			require.Empty(t, node.Mounts(path))
			require.ErrorIs(t, testengine.SkippingWaits(func() error { return remove(t, node, path) }), mountutil.ErrPending)

			flush.Stop()
			require.NoError(t, remove(t, node, path))
			node.RequireGone(path)
		})
	}
}

func TestDeviceReleasedSeesAMountInAnotherNamespace(t *testing.T) {
	node := scratchnode.NewNode(t)
	staged := filepath.Join(node.Root, "plugins", "staged")
	device := node.Disk(staged)
	elsewhere := node.Bind(staged, node.Host, "container")
	container := node.Hold(scratchnode.PrivateNamespace, scratchnode.WorkingDirectory, elsewhere)
	require.NoError(t, unix.Unmount(elsewhere, 0))

	cleanUp(t, node, staged, nil)

	released, err := mountutil.DeviceReleased(device)
	require.NoError(t, err)
	assert.False(t, released)

	container.Stop()
	node.Eventually("the device is released", func() bool {
		released, err := mountutil.DeviceReleased(device)
		return err == nil && released
	})
}

func TestDeviceReleasedRefusesWhatIsNoBlockDevice(t *testing.T) {
	for _, path := range []string{"", "sdb", t.TempDir(), filepath.Join(t.TempDir(), "missing"), "/dev/null"} {
		released, err := mountutil.DeviceReleased(path)
		assert.Error(t, err, path)
		assert.False(t, released, path)
	}
}
