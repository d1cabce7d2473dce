package promises_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/internal/testutil/testengine"
	"github.com/unstick/unstick/mountutil"
)

func TestADiskIsBusyAtEveryRetryWhileAnUnseenHolderHasIt(t *testing.T) {
	for holder, hold := range map[string]func(node *scratchnode.Node, path string) *scratchnode.Process{
		"a bound socket": func(node *scratchnode.Node, path string) *scratchnode.Process {
			return node.Hold(scratchnode.Here, scratchnode.BoundSocket, path)
		},
		"a descriptor in transit": func(node *scratchnode.Node, path string) *scratchnode.Process {
			return node.Hold(scratchnode.Here, scratchnode.InTransit, path)
		},
		"a loop device of another namespace": func(node *scratchnode.Node, path string) *scratchnode.Process {
			return node.Hold(scratchnode.SlaveNamespace, scratchnode.LoopDevice, node.Write(string(make([]byte, 4096)), path, "image"))
		},
	} {
		for obstacle, add := range map[string]func(node *scratchnode.Node, path string){
			"a child": func(node *scratchnode.Node, path string) { node.Tmpfs(path, "child") },
			"a layer": func(node *scratchnode.Node, path string) { node.Tmpfs(path) },
			// Only an eviction reaches it, and that cannot say busy.
			"hidden": func(node *scratchnode.Node, _ string) { node.HideMounts() },
		} {
			t.Run(holder+"/"+obstacle, func(t *testing.T) {
				var variants []scratchnode.Variant
				if obstacle == "hidden" {
					variants = append(variants, scratchnode.PrivateRoot)
				}
				node := scratchnode.NewNode(t, variants...)
				path := node.MountPoint()
				device := node.Disk(path)
				process := hold(node, path)
				add(node, path)

				for range 2 {
					var busy *mountutil.BusyError
					require.ErrorAs(t, testengine.SkippingWaits(func() error { return mountutil.Cleanup(t.Context(), path, nil) }), &busy)
					require.True(t, node.Claimed(device))
				}

				process.Stop()
				require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))
				node.RequireGone(path)
				assert.False(t, node.Claimed(device))
			})
		}
	}
}

func TestAMountThatMustNotBeUnmountedIsNotEvictedFromUnderAnUnseenHolder(t *testing.T) {
	node := scratchnode.NewNode(t)
	host := node.HostDir("file")
	node.HealthyFUSE(host, "bucket")
	path := node.RecursiveBind(host, node.MountPoint())
	holder := node.Hold(scratchnode.Here, scratchnode.InTransit, filepath.Join(path, "bucket"))
	before := node.Mounts(node.Base)

	var busy *mountutil.BusyError
	require.ErrorAs(t, mountutil.Cleanup(t.Context(), path, nil), &busy)
	assert.Equal(t, before, node.Mounts(node.Base))

	holder.Stop()
	require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))
	node.RequireMounted(1, host, "bucket")
}

func TestAMountThatOnlyTheKernelKnowsToBeInUseIsNotEvicted(t *testing.T) {
	node := scratchnode.NewNode(t)
	host := node.HostDir("file")
	node.ServedFUSE(scratchnode.Server{MuteStatfs: true}, host, "bucket")
	path := node.RecursiveBind(host, node.MountPoint())
	node.BlockStatfs(filepath.Join(path, "bucket"))

	var busy *mountutil.BusyError
	require.ErrorAs(t, mountutil.Cleanup(t.Context(), path, nil), &busy)

	node.RequireMounted(1, path, "bucket")
}

func TestAnEmptyDirIsNotGoneWhileADiskEvictedFromItIsInUse(t *testing.T) {
	node := scratchnode.NewNode(t, scratchnode.PrivateRoot)
	dir := node.EmptyDir()
	device := node.Disk(dir, "disk")
	holder := node.Hold(scratchnode.Here, scratchnode.BoundSocket, filepath.Join(dir, "disk"))
	node.HideMounts()

	for range 2 {
		var busy *mountutil.BusyError
		require.ErrorAs(t, testengine.SkippingWaits(func() error { return emptydir.TearDown(t.Context(), dir) }), &busy)
	}

	holder.Stop()
	require.NoError(t, emptydir.TearDown(t.Context(), dir))
	assert.False(t, node.Claimed(device))
}

func TestALoopThatOnlyServesAMountInTheVolumeGoesWithIt(t *testing.T) {
	for attached, mount := range map[string]func(node *scratchnode.Node, image, path string){
		"by mount": func(node *scratchnode.Node, image, path string) { node.Run("mount", "-o", "loop", image, path) },
		"by losetup": func(node *scratchnode.Node, image, path string) {
			node.Mount(node.Losetup(image), "ext4", 0, "", path)
		},
	} {
		for volume, c := range map[string]struct {
			make func(node *scratchnode.Node) string
			call string
		}{
			"memory emptyDir": {func(node *scratchnode.Node) string { return node.Tmpfs(node.EmptyDir()) }, "TearDown"},
			"emptyDir":        {(*scratchnode.Node).EmptyDir, "TearDown"},
			"persistent":      {func(node *scratchnode.Node) string { return node.Tmpfs(node.MountPoint()) }, "Cleanup"},
		} {
			t.Run(attached+"/"+volume, func(t *testing.T) {
				scratchnode.NeedRoot(t)
				node := scratchnode.NewNode(t)
				dir := c.make(node)
				image := node.Write("", dir, "img")
				node.Must(os.Truncate(image, 8<<20))
				node.Run("mkfs.ext4", "-q", image)
				mount(node, image, node.Mkdir(dir, "mnt"))
				device := node.Mounts(filepath.Join(dir, "mnt"))[0].Source

				require.Empty(t, request{Call: c.call, Path: dir}.perform(t.Context()))

				node.RequireGone(dir)
				node.Eventually("the loop is detached", func() bool {
					backing, _ := os.ReadFile("/sys/block/" + filepath.Base(device) + "/loop/backing_file")
					return !strings.Contains(string(backing), "/img\n") && !strings.Contains(string(backing), "/img (deleted)")
				})
			})
		}
	}
}

func TestALoopWhoseFileLiesElsewhereStaysAttached(t *testing.T) {
	node := scratchnode.NewNode(t)
	dir := node.EmptyDir()
	node.Disk(dir, "disk")

	require.NoError(t, emptydir.TearDown(t.Context(), dir))

	assert.Len(t, node.Loops(), 1)
}
