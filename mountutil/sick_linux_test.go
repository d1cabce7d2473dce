package mountutil_test

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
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

// deaths holds ways to leave a dead mount at a path.
var deaths = map[string]func(node *scratchnode.Node, path string){
	"FUSE without a server":   func(node *scratchnode.Node, path string) { node.DeadFUSE(path) },
	"FUSE behind its cache":   func(node *scratchnode.Node, path string) { node.CachingFUSE(path).Kill() },
	"a stale handle":          func(node *scratchnode.Node, path string) { node.ErringFUSE(unix.ESTALE, path) },
	"XFS that has shut down":  func(node *scratchnode.Node, path string) { node.XFSDisk(path); node.ShutDownDisk(path) },
	"ext4 that has shut down": func(node *scratchnode.Node, path string) { node.Disk(path); node.ShutDownDisk(path) },
}

func TestIsMountPointPassesNoDeadMount(t *testing.T) {
	for name, kill := range deaths {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			path := node.MountPoint()
			kill(node, path)

			mounted, err := mountutil.New("").IsMountPoint(path)

			assert.False(t, mounted)
			assert.True(t, mountutil.IsCorruptedMnt(err), "%v", err)
		})
	}
}

func TestIsLikelyNotMountPointSurfacesAShutDownXFS(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.MountPoint()
	node.XFSDisk(path)
	node.ShutDownDisk(path)

	_, err := mountutil.New("").IsLikelyNotMountPoint(path)

	assert.ErrorIs(t, err, unix.EIO)
	assert.True(t, mountutil.IsCorruptedMnt(err))
	cleanUp(t, node, path, &scratchnode.Recorder{Interface: mountutil.New("")})
}

func TestQueriesWaitForASlowServerOnlyWhereTheTableCannotAnswer(t *testing.T) {
	t.Parallel()
	node := scratchnode.NewNode(t)
	path := node.SlowFUSE(2500*time.Millisecond, node.MountPoint()).Path
	var queries sync.WaitGroup
	ask := func(want bool, query func(string) (bool, error), path string) {
		queries.Add(1)
		go func() {
			defer queries.Done()
			for range 2 {
				have, err := query(path)
				assert.NoError(t, err, path)
				assert.Equal(t, want, have, path)
			}
		}()
	}

	ask(true, mountutil.New("").IsMountPoint, path)
	ask(true, mountutil.PathExists, path)
	ask(false, mountutil.PathExists, filepath.Join(node.SlowFUSE(2500*time.Millisecond, node.MountPoint()).Path, "missing"))
	queries.Wait()
}

func TestAQueryInsideAHungMountEnds(t *testing.T) {
	node := scratchnode.NewNode(t)
	file, began := filepath.Join(node.HungFUSE(node.MountPoint()).Path, "file"), testengine.Clock.Now()

	err := testengine.SkippingWaits(func() error {
		exists, err := mountutil.PathExists(file)
		assert.True(t, exists)
		return err
	})

	assert.GreaterOrEqual(t, testengine.Clock.Since(began), 20*time.Second)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.False(t, os.IsNotExist(err) || mountutil.IsCorruptedMnt(err))
}

func TestQueriesOfAHungMountsBindsShareTheirWait(t *testing.T) {
	node := scratchnode.NewNode(t)
	staged := node.HungFUSE(node.Root, "plugins", "staged").Path
	before := runtime.NumGoroutine()
	var queries sync.WaitGroup
	for range 600 {
		path := node.Bind(staged, node.MountPoint())
		queries.Add(1)
		go func() {
			defer queries.Done()
			mounted, err := mountutil.New("").IsMountPoint(path)
			assert.True(t, mounted && err == nil, "%v", err)
			exists, err := mountutil.PathExists(path)
			assert.True(t, exists && err == nil, "%v", err)
			usage, err := mountutil.Stats(soon(t), path)
			assert.True(t, usage.Health == mountutil.Hung && err == nil, "%v, %v", usage, err)
		}()
	}
	queries.Wait()

	node.Eventually("one question of each kind is left blocked", func() bool { return runtime.NumGoroutine() <= before+2 })
	mounted, err := mountutil.New("").IsMountPoint(node.Tmpfs(node.MountPoint()))
	require.NoError(t, err)
	assert.True(t, mounted)
}

func TestADeadFileSystemsStagingPathsDoNotKeepEachOther(t *testing.T) {
	node := scratchnode.NewNode(t)
	first := node.DeadFUSE(node.CSIStaged("first")).Path
	second := node.Bind(first, node.CSIStaged("second"))

	for _, path := range []string{first, second} {
		refs, err := mountutil.New("").GetMountRefs(path)
		require.NoError(t, err)
		assert.Empty(t, refs)
	}

	// After a restart, the kubelet finds a pod's staged mount this way.
	refs, err := mountutil.New("").GetMountRefs(node.Bind(first, node.MountPoint()))
	require.NoError(t, err)
	assert.Equal(t, []string{first, second}, refs)
}

// A subPath of an updated configMap is such a bind, and so is a block volume whose disk was detached.
func TestABindWhoseSourceWasDeletedIsStillAMount(t *testing.T) {
	node := scratchnode.NewNode(t)
	mounter := mountutil.New("")
	for _, name := range []string{"mount", "x (deleted)"} {
		source := node.Write("", node.Host, "source")
		path := node.BindFile(source, node.Pod(), name)
		node.Must(os.Remove(source))

		for _, spelling := range []string{path, node.Symlink(path, node.Pod(), "link")} {
			mounted, err := mounter.IsMountPoint(spelling)
			assert.True(t, mounted && err == nil, "IsMountPoint: %v", err)
			bare, err := mounter.IsLikelyNotMountPoint(spelling)
			assert.True(t, !bare && err == nil, "IsLikelyNotMountPoint: %v", err)
			usage, err := mountutil.Stats(t.Context(), spelling)
			assert.True(t, usage.Health == mountutil.Healthy && err == nil, "Stats: %v, %v", usage, err)
		}
		health, err := mountutil.Probe(t.Context(), path)
		assert.True(t, health == mountutil.Healthy && err == nil, "Probe: %v, %v", health, err)
		assert.NoError(t, mounter.Unmount(path))
		node.RequireMounted(0, path)
	}
}
