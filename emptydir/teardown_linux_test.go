package emptydir_test

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

func TestMain(m *testing.M) { scratchnode.Main(m) }

// tearDown also requires that no mount outside dir has changed.
func tearDown(t *testing.T, node *scratchnode.Node, dir string, opts ...emptydir.Option) {
	t.Helper()
	others := node.MountsOutside(dir)
	require.NoError(t, emptydir.TearDown(t.Context(), dir, opts...))
	node.RequireGone(dir)
	require.Equal(t, others, node.MountsOutside(dir))
}

func TestTearDownRemovesEveryKindOfFile(t *testing.T) {
	node := scratchnode.NewNode(t, scratchnode.OnDisk)
	host := node.HostDir("db.sqlite")
	dir := node.EmptyDir()
	node.Symlink(host, dir, "link")
	node.Symlink("nowhere", dir, "a", "dangling")
	node.Write("", dir, "line\nbreak", " ", "\xff\\040", strings.Repeat("n", 255))
	node.Must(unix.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	node.Must(os.Chmod(node.Mkdir(dir, "closed"), 0))

	tearDown(t, node, dir)

	node.RequireIntact(host)
}

func TestTearDownRemovesABrokenFUSEMount(t *testing.T) {
	for name, mount := range map[string]func(node *scratchnode.Node, path string){
		"dead":                 func(node *scratchnode.Node, path string) { node.DeadFUSE(path) },
		"hung":                 func(node *scratchnode.Node, path string) { node.HungFUSE(path) },
		"silent":               func(node *scratchnode.Node, path string) { node.SilentFUSE(path) },
		"another user's":       func(node *scratchnode.Node, path string) { node.ForeignFUSE(path) },
		"says no such file":    func(node *scratchnode.Node, path string) { node.ErringFUSE(unix.ENOENT, path) },
		"hung, statfs blocked": func(node *scratchnode.Node, path string) { node.BlockStatfs(node.HungFUSE(path).Path) },
		"hung and held": func(node *scratchnode.Node, path string) {
			node.Hold(scratchnode.Here, scratchnode.Handle, node.HungFUSE(path).Path)
		},
	} {
		for _, where := range []string{"a/fuse", "."} {
			t.Run(name+" at "+where, func(t *testing.T) {
				node := scratchnode.NewNode(t)
				dir := node.EmptyDir()
				mount(node, filepath.Join(dir, where))

				tearDown(t, node, dir)
			})
		}
	}
}

func TestTearDownKeepsAConnectionThatAnotherPodShares(t *testing.T) {
	node := scratchnode.NewNode(t)
	shared := node.HungFUSE(node.MountPoint())
	dir := node.EmptyDir()
	node.BlockStatfs(node.Bind(shared.Path, dir, "fuse"))

	tearDown(t, node, dir)

	assert.True(t, shared.Connected())
}

func TestTearDownKeepsFilesBehindABind(t *testing.T) {
	for name, source := range map[string]func(*scratchnode.Node) string{
		"same file system": func(node *scratchnode.Node) string { return node.HostDir("db.sqlite", "wal/1") },
		"another file system": func(node *scratchnode.Node) string {
			return node.Fill(node.Tmpfs(node.Host, "other"), "db.sqlite", "wal/1")
		},
	} {
		for _, where := range []string{"data", "a/b/c", "cache", "."} {
			t.Run(name+" at "+where, func(t *testing.T) {
				node := scratchnode.NewNode(t)
				host := source(node)
				dir := node.EmptyDir()
				node.Bind(host, dir, where)

				tearDown(t, node, dir)

				node.RequireIntact(host)
			})
		}
	}
}

func TestTearDownKeepsTheSubmountsOfARecursiveBind(t *testing.T) {
	// The last two have the pod's files beneath the mount point, which block an eviction.
	for _, where := range []string{"data", "cache", "."} {
		t.Run(where, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			host := node.HostDir("db.sqlite")
			sub := node.Fill(node.Tmpfs(host, "sub"), "index")
			deeper := node.Fill(node.Tmpfs(sub, "deeper"), "log")
			dir := node.EmptyDir()
			node.RecursiveBind(host, dir, where)

			tearDown(t, node, dir)

			node.RequireIntact(host, sub, deeper)
		})
	}
}

func TestTearDownKeepsOtherPodsBehindABindOfTheKubeletRoot(t *testing.T) {
	node := scratchnode.NewNode(t)
	neighbour := node.Fill(node.Tmpfs(node.MountPoint()), "data")
	dir := node.EmptyDir()
	node.RecursiveBind(node.Root, dir, "kubelet")
	node.Tmpfs(dir, "own")

	tearDown(t, node, dir)

	node.RequireIntact(neighbour)
}

func TestTearDownKeepsAMountThatPropagatedFromTheHost(t *testing.T) {
	for name, cover := range map[string]func(node *scratchnode.Node, host string){
		"another file system": func(node *scratchnode.Node, host string) { node.Fill(node.Tmpfs(host), "db.sqlite") },
		"a read-only bind":    func(node *scratchnode.Node, host string) { node.ReadOnlyBind(host, host) },
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			host := node.HostDir("db.sqlite")
			dir := node.EmptyDir()
			node.Bind(host, dir, "data")
			cover(node, host)
			node.RequireMounted(2, dir, "data")

			tearDown(t, node, dir)

			node.RequireIntact(host)
		})
	}
}

func TestTearDownKeepsAFileThatIsBound(t *testing.T) {
	node := scratchnode.NewNode(t)
	host := node.HostDir("hosts")
	dir := node.EmptyDir()
	node.BindFile(filepath.Join(host, "hosts"), dir, "etc", "hosts")

	tearDown(t, node, dir)

	node.RequireIntact(host)
}

func TestTearDownRemovesAMemoryVolumeWithAMountInsideAndFilesBeneath(t *testing.T) {
	for _, fstype := range []string{"tmpfs", "hugetlbfs"} {
		t.Run(fstype, func(t *testing.T) {
			if fstype == "hugetlbfs" {
				scratchnode.NeedRoot(t)
			}
			node := scratchnode.NewNode(t)
			host := node.HostDir("db.sqlite")
			dir := node.EmptyDir()
			node.Bind(host, dir, "cache", "covered")
			node.Mount("none", fstype, 0, "", dir)
			node.Mkdir(dir, "segments")
			node.Bind(host, dir, "data")

			tearDown(t, node, dir)

			node.RequireIntact(host)
		})
	}
}

func TestTearDownLeavesARunningContainerItsSecret(t *testing.T) {
	node := scratchnode.NewNode(t)
	dir := node.Tmpfs(node.EmptyDir())
	container := node.Bind(dir, node.Host, "container")
	node.Fill(container, "token")

	tearDown(t, node, dir)

	node.RequireIntact(container)
}

func TestTearDownRemovesAHiddenMount(t *testing.T) {
	for name, hide := range map[string]func(*scratchnode.Node){
		"once": func(node *scratchnode.Node) { node.HideMounts() },
		"listed 4 times": func(node *scratchnode.Node) {
			node.RecursiveBind(node.Root, node.Root)
			node.RecursiveBind(node.Root, node.Root)
			node.HideMounts()
		},
		"with a copy": func(node *scratchnode.Node) { node.RecursiveBind(node.Root, node.Root) },
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t, scratchnode.PrivateRoot)
			node.Tmpfs(node.MountPoint())
			dir := node.Tmpfs(node.EmptyDir())
			node.Write("secret", dir, "token")
			hide(node)
			link := node.Symlink(node.Root, node.Base, "link")
			others := node.MountsOutside(dir)

			require.NoError(t, emptydir.TearDown(t.Context(), link+strings.TrimPrefix(dir, node.Root)))

			node.RequireGone(dir)
			assert.Equal(t, others, node.MountsOutside(dir))
		})
	}
}

func TestTearDownEvictsWhatIsHeldAndHasNoDisk(t *testing.T) {
	node := scratchnode.NewNode(t)
	host := node.HostDir("db.sqlite")
	dir := node.EmptyDir()
	node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, node.Tmpfs(dir, "memory"))
	node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, node.Bind(host, dir, "data"))

	tearDown(t, node, dir)

	node.RequireIntact(host)
}

func TestTearDownLeavesAHeldDiskAndRemovesTheRest(t *testing.T) {
	node := scratchnode.NewNode(t)
	dir := node.EmptyDir()
	device := node.Disk(dir, "disk")
	disk := node.Fill(filepath.Join(dir, "disk"), "data")
	holder := node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, disk)

	err := emptydir.TearDown(t.Context(), dir)

	var busy *mountutil.BusyError
	require.ErrorAs(t, err, &busy)
	assert.Contains(t, err.Error(), "pid "+strconv.Itoa(holder.PID))
	assert.NoDirExists(t, filepath.Join(dir, "cache"))
	node.RequireIntact(disk)

	holder.Stop()
	tearDown(t, node, dir)
	assert.False(t, node.Claimed(device))
}

func TestTearDownLeavesADiskUnderAHeldTmpfs(t *testing.T) {
	node := scratchnode.NewNode(t)
	dir := node.Tmpfs(node.EmptyDir())
	node.Disk(dir, "disk")
	node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, dir)

	var busy *mountutil.BusyError
	require.ErrorAs(t, emptydir.TearDown(t.Context(), dir), &busy)

	node.RequireMounted(1, dir, "disk")
}

func TestTearDownNamesAFileThatIsProtected(t *testing.T) {
	for flag, word := range map[string]string{"i": "immutable", "a": "append-only"} {
		t.Run(word, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			node.Disk(node.Root, "pods")
			dir := node.EmptyDir()
			file := node.Write("", dir, "logs", "audit")
			node.Run("chattr", "+"+flag, file)

			err := emptydir.TearDown(t.Context(), dir)

			require.ErrorContains(t, err, file)
			assert.ErrorContains(t, err, word)
			assert.NoDirExists(t, filepath.Join(dir, "cache"))
			assert.NoFileExists(t, filepath.Join(dir, "pid"))

			node.Run("chattr", "-"+flag, file)
			tearDown(t, node, dir)
		})
	}
}

func TestTearDownTellsItsObserverAndUsesItsMounter(t *testing.T) {
	node := scratchnode.NewNode(t)
	dir := node.EmptyDir()
	inner := node.Tmpfs(dir, "inner")
	node.Tmpfs(dir)
	mounter := &scratchnode.Recorder{Interface: mountutil.New("")}
	var unmounted []string

	tearDown(t, node, dir, emptydir.WithMounter(mounter), emptydir.WithObserver(func(event mountutil.Event) {
		if event.Kind == mountutil.EventUnmounted {
			unmounted = append(unmounted, event.FSType+" "+event.Path)
		}
	}))

	assert.Equal(t, []string{dir}, mounter.Unmounted())
	assert.Equal(t, []string{"tmpfs " + dir, "tmpfs " + inner}, unmounted)
}

func TestTearDownDoesNotTrustAMounterThatDoesNothing(t *testing.T) {
	node := scratchnode.NewNode(t)
	host := node.HostDir("db.sqlite")
	dir := node.Bind(host, node.EmptyDir())

	err := emptydir.TearDown(t.Context(), dir, emptydir.WithMounter(mountutil.NewFakeMounter(nil)))

	require.ErrorContains(t, err, "still mounted")
	node.RequireIntact(host)
}

func TestTearDownRemovesASymlinkAndNotItsTarget(t *testing.T) {
	for _, suffix := range []string{"", "/", "//", "/."} {
		node := scratchnode.NewNode(t)
		host := node.Fill(node.Tmpfs(node.Host, "data"), "db.sqlite")
		link := node.Symlink(host, node.Pod(), "link")

		require.NoError(t, emptydir.TearDown(t.Context(), link+suffix))

		node.RequireGone(link)
		node.RequireIntact(host)
	}
}

func TestTearDownTakesAnySpellingOfThePath(t *testing.T) {
	node := scratchnode.NewNode(t)
	host := node.HostDir("db.sqlite")
	link := node.Symlink(node.Root, node.Base, "link")
	for _, spelling := range []string{"/pods/a b\nc/v/", "//pods//a b\nc/./v//", "/pods/../pods/a b\nc/v"} {
		dir := node.Mkdir(node.Root, "pods", "a b\nc", "v")
		node.Tmpfs(node.Tmpfs(dir, "two\nlayers"))
		node.Bind(host, dir, "da ta")

		require.NoError(t, emptydir.TearDown(t.Context(), link+spelling))

		node.RequireGone(dir)
		node.RequireIntact(host)
	}
}

func TestTearDownSucceedsOnAPathThatIsGone(t *testing.T) {
	node := scratchnode.NewNode(t)
	assert.NoError(t, emptydir.TearDown(t.Context(), filepath.Join(node.Root, "gone")))
	assert.NoError(t, emptydir.TearDown(t.Context(), filepath.Join(node.Root, "gone", "with", "parents")))
}

func TestTearDownRefusesBadInput(t *testing.T) {
	node := scratchnode.NewNode(t)
	dir := node.Fill(node.EmptyDir(), "file")
	t.Chdir(dir)
	for path, reason := range map[string]string{
		"": "empty", ".": "not absolute", "file": "not absolute", dir + "/cache/..": `".."`, dir + "\x00": "NUL",
		dir + "/file/below": "not a directory",
	} {
		assert.ErrorContains(t, emptydir.TearDown(t.Context(), path), reason)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, emptydir.TearDown(cancelled, dir), context.Canceled)
	// With a context that has ended, a lapse of this check could not delete anything.
	for _, root := range []string{"/", "//", "/./"} {
		assert.ErrorContains(t, emptydir.TearDown(cancelled, root), "root directory")
	}
	node.RequireIntact(dir)
}
