package promises_test

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/subpath"
)

// meddle repeats an act on another thread until stop is called. The act's own failures are part of the race.
func meddle(act func()) (stop func()) {
	var stopped atomic.Bool
	running, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		close(running)
		for !stopped.Load() {
			act()
		}
	}()
	<-running
	return func() {
		stopped.Store(true)
		<-done
	}
}

func together(calls ...func()) {
	var all sync.WaitGroup
	for _, call := range calls {
		all.Add(1)
		go func() {
			defer all.Done()
			call()
		}()
	}
	all.Wait()
}

func TestTearDownTouchesNothingOutsideWhileTheTreeChanges(t *testing.T) {
	for round := range rounds(150, 10_000) {
		t.Run(strconv.Itoa(round), raceWithMeddler)
	}
}

func raceWithMeddler(t *testing.T) {
	node := scratchnode.NewNode(t)
	// The same names as in the emptyDir, so that a walk that strays finds something to delete.
	host := node.HostDir("f", "0/f", "0/0/f", "1/f", "2/1/f")
	submount := node.Fill(node.Tmpfs(host, "3"), "f")
	outside := node.Fill(node.Mkdir(node.Root, "outside"), "f", "0/f", "1/f", "2/f", "3/f")
	dir := node.EmptyDir()
	// The meddler works by descriptors, as it must if its own symlinks and mounts are not to lead it outside.
	var parents []int
	for _, parent := range []string{".", "0", "1", "2", "3", "0/0", "1/0", "2/1"} {
		for i := range 4 {
			node.Write("", dir, parent, strconv.Itoa(i), "f")
		}
		fd, err := unix.Open(filepath.Join(dir, parent), unix.O_PATH|unix.O_CLOEXEC, 0)
		node.Must(err)
		t.Cleanup(func() { node.Must(unix.Close(fd)) })
		parents = append(parents, fd)
	}
	others := node.MountsOutside(dir)
	acts := 0
	stop := meddle(func() {
		if acts++; acts > 400 {
			time.Sleep(50 * time.Microsecond)
			return
		}
		parent, name, fresh := parents[rand.N(len(parents))], strconv.Itoa(rand.N(4)), "new"+strconv.Itoa(acts)
		switch rand.N(5) {
		case 0:
			_ = unix.Renameat(parent, name, unix.AT_FDCWD, filepath.Join(outside, fresh))
		case 1:
			_ = unix.Renameat(parent, name, parents[rand.N(len(parents))], fresh)
		case 2, 3:
			_ = unix.Symlinkat(host, parent, fresh)
			_ = unix.Renameat2(parent, name, parent, fresh, unix.RENAME_EXCHANGE)
		case 4:
			mountOnOwnDirectory(parent, name, host)
		}
	})
	during := emptydir.TearDown(t.Context(), dir)
	stop()
	if during != nil {
		t.Log("while the tree was changing:", during)
		require.NoError(t, emptydir.TearDown(t.Context(), dir))
	}

	node.RequireGone(dir)
	node.RequireIntact(host, submount, outside)
	assert.Subset(t, node.MountsOutside(dir), others)
}

// mountOnOwnDirectory binds a tree on a directory that is neither a symlink nor a mount point.
func mountOnOwnDirectory(parent int, name, source string) {
	fd, err := unix.Openat2(parent, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV})
	if err == nil {
		_ = unix.Mount(source, "/proc/self/fd/"+strconv.Itoa(fd), "", unix.MS_BIND|uintptr(rand.N(2))*unix.MS_REC, "")
		_ = unix.Close(fd)
	}
}

func TestTearDownLeavesWhatIsPutInADirectoryThatWasMovedOut(t *testing.T) {
	node := scratchnode.NewNode(t)
	dir := node.EmptyDir()
	// The mount gives the test its moment: the walk is then inside "a", and has yet to list "a/mounted".
	node.Write("", dir, "a", "mounted", "beneath")
	node.Tmpfs(dir, "a", "mounted")
	moved := filepath.Join(node.Root, "moved")

	require.NoError(t, emptydir.TearDown(t.Context(), dir, emptydir.WithObserver(func(mountutil.Event) {
		assert.NoError(t, os.Rename(filepath.Join(dir, "a"), moved))
		node.Fill(moved, "mounted/precious")
	})))

	node.RequireGone(dir)
	node.RequireIntact(moved)
}

func TestTwoCallersOnOnePathTakeNothingOfTheHosts(t *testing.T) {
	node := scratchnode.NewNode(t)
	// Another spelling of the path is another caller to the library, as another process is.
	link := node.Symlink(node.Root, node.Base, "link")
	for round := range rounds(100, 10_000) {
		host, path := node.Mkdir(node.Host, "source"), node.Mkdir(node.Root, "pods", "volume")
		node.Bind(host, path)
		// The host's mount propagates to the pod, and the pod's duplicate lies on top of that.
		node.Fill(node.Tmpfs(host), "file")
		node.Bind(host, path)
		remove := func(path string) func() {
			if round%2 == 0 {
				return func() { assert.NoError(t, mountutil.Cleanup(t.Context(), path, nil)) }
			}
			return func() { assert.NoError(t, emptydir.TearDown(t.Context(), path)) }
		}

		together(remove(path), remove(path), remove(link+"/pods/volume"))

		node.RequireGone(path)
		node.RequireIntact(host)
		node.RequireMounted(1, host)
		node.Must(unix.Unmount(host, 0))
	}
}

func TestPrepareNeverBindsWhatASwappedSymlinkLeadsTo(t *testing.T) {
	node := scratchnode.NewNode(t)
	host, pod := node.HostDir("sub/secret"), node.Pod()
	volume := node.Fill(node.Tmpfs(pod, "volumes", "kubernetes.io~nfs", "data"), "dir/sub/own")
	dir, link := filepath.Join(volume, "dir"), node.Symlink(host, volume, "link")
	defer meddle(func() { _ = unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, link, unix.RENAME_EXCHANGE) })()

	for round, bound := 0, 0; round < rounds(500, 10_000) || bound == 0; round++ {
		_ = subpaths.SafeMakeDir("dir/made/"+strconv.Itoa(round%100), volume, 0o755) // it may be refused
		target, _, err := subpaths.PrepareSafeSubpath(subpath.Subpath{Path: dir + "/sub", VolumePath: volume, VolumeName: "data", PodDir: pod, ContainerName: "app"})
		if err == nil {
			bound++
			require.FileExists(t, filepath.Join(target, "own"))
		}
		require.NoError(t, subpaths.CleanSubPaths(pod, "data"))
		require.NoDirExists(t, filepath.Join(host, "made"))
	}
}

func TestDetachNeverHitsALoopWhoseNumberWasReused(t *testing.T) {
	node := scratchnode.NewNode(t)
	device := node.Device(1)
	// Each pod attaches and detaches all the time, and so takes the numbers that the others have just freed.
	cycle := func(file string) func() {
		alias := node.Symlink(filepath.Dir(file), node.Pod(), "alias") + "/" + filepath.Base(file)
		return func() {
			for range rounds(15, 2500) {
				loop, err := blocks.AttachFileDevice(file)
				assert.NoError(t, err)
				time.Sleep(rand.N(time.Millisecond))
				backing, err := os.ReadFile("/sys/block/" + filepath.Base(loop) + "/loop/backing_file")
				if !assert.NoError(t, err) || !assert.Equal(t, file+"\n", string(backing)) {
					return
				}
				together(func() { assert.NoError(t, blocks.DetachFileDevice(file)) }, func() { assert.NoError(t, blocks.DetachFileDevice(alias)) })
			}
		}
	}

	together(cycle(mapFile(node, device)), cycle(mapFile(node, device)), cycle(mapFile(node, device)), cycle(mapFile(node, device)))

	assert.Empty(t, node.PodLoops())
}

func TestACancelledTearDownStopsAndCanBeRepeated(t *testing.T) {
	node := scratchnode.NewNode(t)
	dir := node.EmptyDir()
	node.Fill(node.Mkdir(dir, "covered"), "file")
	node.Tmpfs(dir)
	ctx, cancel := context.WithCancel(t.Context())

	err := emptydir.TearDown(ctx, dir, emptydir.WithObserver(func(mountutil.Event) { cancel() }))

	require.ErrorIs(t, err, context.Canceled)
	node.RequireIntact(filepath.Join(dir, "covered"))
	require.NoError(t, emptydir.TearDown(t.Context(), dir))
	node.RequireGone(dir)
}
