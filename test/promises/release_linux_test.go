package promises_test

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/internal/testutil/testengine"
	"github.com/unstick/unstick/mountutil"
)

// requireBusyForEveryCaller makes each call from a new process, without hostPID.
func requireBusyForEveryCaller(t *testing.T, node *scratchnode.Node, path, cause string) {
	t.Helper()
	for range 2 {
		driver := newCaller(t, node, blind)
		result := driver.call(request{Call: "Cleanup", Path: path, SkipWaits: true})
		driver.Stop()

		require.True(t, result.Busy, "%+v", result)
		assert.Contains(t, result.Error, cause)
		require.DirExists(t, path)
	}
}

func requireFreeAtLast(t *testing.T, node *scratchnode.Node, path, device string) {
	t.Helper()
	require.Empty(t, newCaller(t, node, blind).call(request{Call: "Cleanup", Path: path}))
	node.RequireGone(path)
	assert.False(t, node.Claimed(device))
	size, err := unix.Listxattr(filepath.Dir(path), nil)
	require.NoError(t, err)
	assert.Zero(t, size, "a note is left")
}

func TestAStagedDiskIsBusyUntilTheKernelHasReleasedIt(t *testing.T) {
	for name, c := range map[string]struct {
		hold  func(node *scratchnode.Node, staged, device string) (release func())
		cause string
	}{
		"an overlay": {cause: "merged (overlay)", hold: func(node *scratchnode.Node, staged, _ string) func() {
			merged := node.Mount("overlay", "overlay", 0, "lowerdir="+staged+":"+node.HostDir(), node.Root, "merged")
			return func() { node.Must(unix.Unmount(merged, 0)) }
		}},
		"a freeze": {cause: "fsfreeze -u", hold: func(node *scratchnode.Node, staged, device string) func() {
			node.Run("fsfreeze", "-f", staged)
			return func() {
				again := node.Mount(device, "ext4", 0, "", node.Base, "again")
				node.Run("fsfreeze", "-u", again)
				node.Must(unix.Unmount(again, 0))
			}
		}},
		"io_uring, in a pod's bind that was evicted": {cause: "not free yet", hold: func(node *scratchnode.Node, staged, _ string) func() {
			published := node.Bind(staged, node.MountPoint())
			node.Tmpfs(published, "child")
			holder := node.Hold(scratchnode.Here, scratchnode.Registered, node.Write("", published, "file"))
			node.Must(mountutil.Cleanup(t.Context(), published, nil))
			return holder.Stop
		}},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			staged := node.CSIStaged("pv")
			device := node.Disk(staged)
			release := sync.OnceFunc(c.hold(node, staged, device))
			defer release()

			requireBusyForEveryCaller(t, node, staged, c.cause)

			release()
			requireFreeAtLast(t, node, staged, device)
		})
	}
}

// evictHeldDisk leaves a disk in use that no table lists.
func evictHeldDisk(t *testing.T, node *scratchnode.Node, path string) (device string, holder *scratchnode.Process) {
	node.Propagate(unix.MS_PRIVATE, node.Root)
	device = node.Disk(path)
	holder = node.Hold(scratchnode.Here, scratchnode.BoundSocket, path)
	node.HideMounts()
	require.ErrorIs(t, mountutil.Cleanup(t.Context(), path, nil), unix.EBUSY)
	require.Empty(t, node.Mounts(path))
	return device, holder
}

func TestAnEvictedDiskIsBusyForANewProcess(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.MountPoint()
	device, holder := evictHeldDisk(t, node, path)

	requireBusyForEveryCaller(t, node, path, "not free yet")

	holder.Stop()
	requireFreeAtLast(t, node, path, device)
}

func TestAnotherDiskWithTheSameNumberKeepsNoOldPath(t *testing.T) {
	var node *scratchnode.Node
	var path, device string
	scratchnode.NewNode(t).Eventually("a new disk has the number", func() bool {
		var holder *scratchnode.Process
		node = scratchnode.NewNode(t)
		path = node.MountPoint()
		device, holder = evictHeldDisk(t, node, path)
		holder.Stop()
		return node.Reattach(device)
	})
	if sequences, _ := filepath.Glob("/sys/block/*/diskseq"); len(sequences) == 0 {
		node.Mount(device, "ext4", 0, "", node.MountPoint()) // before Linux 5.15, only a mount tells
	} else {
		claim, err := os.OpenFile(device, os.O_EXCL, 0) // as multipath or LVM would, without a mount
		require.NoError(t, err)
		defer claim.Close()
	}

	require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))

	node.RequireGone(path)
}

func TestAnUnmountThatAnotherProcessIsFlushingIsPending(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.MountPoint()
	first, second := newCaller(t, node, blind), newCaller(t, node, blind)
	flush := node.SlowDisk(path)
	defer flush.Stop()
	require.True(t, first.call(request{Call: "Cleanup", Path: path, Limit: time.Second}).Pending)

	result := second.call(request{Call: "Cleanup", Path: path, Limit: time.Second})

	require.True(t, result.Pending, "%+v", result)
	require.DirExists(t, path)
	flush.Stop()
	require.Empty(t, second.call(request{Call: "Cleanup", Path: path}))
}

func TestADiskThatIsRightlyInUseElsewhereKeepsNoPod(t *testing.T) {
	for name, s := range sights {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			hosts := node.Mkdir(node.Host, "disk")
			node.Disk(hosts)
			staged := node.CSIStaged("pv")
			device := node.Disk(staged)
			paths := []string{node.Bind(node.Mkdir(hosts, "dir"), node.CSIStaged("dir")), node.Bind(hosts, node.MountPoint()), staged}
			// As a monitoring agent has, which started with a private view of the node.
			node.Hold(scratchnode.PrivateNamespace, scratchnode.Nothing, "")
			driver := newCaller(t, node, s)

			for _, path := range paths {
				require.Empty(t, driver.call(request{Call: "Cleanup", Path: path}))
				node.RequireGone(path)
			}

			assert.False(t, node.Claimed(device))
		})
	}
}

func TestAFileThatIsRegisteredWithIOURingKeepsItsServersMount(t *testing.T) {
	shortenSilences(t)
	node := scratchnode.NewNode(t)
	staged := node.HealthyFUSE(node.CSIStaged("bucket"))
	path := node.Bind(staged.Path, node.MountPoint())
	node.Hold(scratchnode.Here, scratchnode.Registered, path)
	staged.Become(scratchnode.Server{Mute: true})
	defer staged.Kill()

	require.ErrorContains(t, testengine.SkippingWaits(func() error { return mountutil.Cleanup(t.Context(), path, nil) }), "io_uring")

	node.RequireMounted(1, path)
}

func TestABindOfADirectoryDoesNotWaitForItsDisk(t *testing.T) {
	node := scratchnode.NewNode(t)
	pool := node.Mkdir(node.Host, "pool")
	node.Disk(pool)
	path := node.Bind(node.Mkdir(pool, "pv"), node.MountPoint())
	node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, pool)
	node.Must(unix.Unmount(pool, unix.MNT_DETACH))

	require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))

	node.RequireGone(path)
}
