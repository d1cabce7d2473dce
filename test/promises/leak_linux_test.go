package promises_test

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

type usage struct{ threads, descriptors, goroutines, namespaces int }

func measure(node *scratchnode.Node) usage {
	threads, err := filepath.Glob("/proc/self/task/*/ns/mnt")
	node.Must(err)
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	node.Must(err)
	namespaces := map[string]bool{}
	for _, link := range append(descriptors, threads...) {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, "mnt:") {
			namespaces[target] = true
		}
	}
	return usage{len(threads), len(descriptors), runtime.NumGoroutine(), len(namespaces)}
}

// The runtime keeps the idle threads that it has once needed, so their number is not exact.
var idleThreads = 8 + 2*runtime.GOMAXPROCS(0)

func requireWithin(t *testing.T, node *scratchnode.Node, before, extra usage) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		now := measure(node)
		assert.LessOrEqual(t, now.threads, before.threads+extra.threads+idleThreads, "threads")
		assert.LessOrEqual(t, now.descriptors, before.descriptors+extra.descriptors, "descriptors")
		// One more runs this check.
		assert.LessOrEqual(t, now.goroutines, before.goroutines+extra.goroutines+1, "goroutines")
		assert.LessOrEqual(t, now.namespaces, before.namespaces+extra.namespaces, "mount namespaces")
	}, 30*time.Second, 10*time.Millisecond)
}

func TestTeardownsLeakNothing(t *testing.T) {
	node := scratchnode.NewNode(t)
	host := node.HostDir("file")
	node.Tmpfs(host, "submount")
	before := measure(node)

	for range rounds(100, 10_000) {
		dir, path := node.EmptyDir(), node.MountPoint()
		node.RecursiveBind(host, dir, "cache")
		node.Tmpfs(dir, "plain")
		node.Tmpfs(node.Tmpfs(path))
		require.NoError(t, emptydir.TearDown(t.Context(), dir))
		require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))
	}

	// The one empty namespace for evictions is kept, by a descriptor.
	requireWithin(t, node, before, usage{descriptors: 1, namespaces: 1})
}

func TestRetriesOnAHungMountBlockOneCallOfEachKind(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.MountPoint()
	node.HungFUSE(path)
	node.Hold(scratchnode.Here, scratchnode.Handle, path)
	before := measure(node)

	for range rounds(100, 1000) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		together(
			func() { assert.Error(t, mountutil.Cleanup(ctx, path, nil)) },
			func() { assert.Error(t, mountutil.Cleanup(ctx, filepath.Join(path, "inside", "it"), nil)) },
			func() { assert.Error(t, emptydir.TearDown(ctx, filepath.Join(path, "inside", "it"))) },
			func() {
				health, _ := mountutil.Probe(ctx, path)
				assert.NotEqual(t, mountutil.Healthy, health)
			},
		)
		cancel()
	}

	requireWithin(t, node, before, usage{threads: 4, descriptors: 2, goroutines: 4})
	node.RequireMounted(1, path)
}

func TestEvictionKeepsNoOtherFileSystemAlive(t *testing.T) {
	node := scratchnode.NewNode(t)
	disk := node.MountPoint()
	device := node.Disk(disk)
	path := node.Tmpfs(node.Tmpfs(node.MountPoint()))
	// A new process, whose first eviction makes its namespace while the disk is mounted.
	node.Start("confined", "linger", "Cleanup", path, filepath.Join(node.Base, "outcome"))
	node.RequireGone(path)

	node.Must(unix.Unmount(disk, 0))

	assert.False(t, node.Claimed(device))
}

func TestTearDownNeedsFewDescriptorsAtAnyDepth(t *testing.T) {
	node := scratchnode.NewNode(t)
	host, dir := node.HostDir("file"), node.EmptyDir()
	bottom := nest(node, dir, rounds(20_000, 100_000))
	// Far past PATH_MAX, and with a child, so that it has to be found in the table.
	target := "/proc/self/fd/" + strconv.Itoa(bottom) + "/mount"
	node.Tmpfs(node.Tmpfs(target), "child")
	node.Bind(host, target, "bind")
	node.Must(unix.Close(bottom))

	outcome := confined(node, "few descriptors", "TearDown", dir)

	require.Empty(t, outcome)
	node.RequireGone(dir)
	node.RequireIntact(host)
}

// nest makes a chain of directories, and returns a descriptor of the last.
func nest(node *scratchnode.Node, dir string, depth int) int {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	node.Must(err)
	for range depth {
		node.Must(unix.Mkdirat(fd, "d", 0o755))
		next, err := unix.Openat(fd, "d", unix.O_PATH|unix.O_CLOEXEC, 0)
		node.Must(err)
		node.Must(unix.Close(fd))
		fd = next
	}
	return fd
}
