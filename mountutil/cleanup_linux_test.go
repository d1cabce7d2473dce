package mountutil_test

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/internal/testutil/testengine"
	"github.com/unstick/unstick/mountutil"
)

func TestCleanupRemovesAHealthyMount(t *testing.T) {
	withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
		node := scratchnode.NewNode(t)
		host := node.HostDir("data")

		cleanUp(t, node, node.Bind(host, node.MountPoint()), mounter)
		cleanUp(t, node, node.BindFile(filepath.Join(host, "data"), node.Pod(), "file"), mounter)
		cleanUp(t, node, node.HealthyFUSE(node.MountPoint()).Path, mounter)
		cleanUp(t, node, node.MountPoint(), mounter)

		node.RequireIntact(host)
	})
}

func TestCleanupRemovesSixteenLayers(t *testing.T) {
	for name, variants := range map[string][]scratchnode.Variant{"shared": nil, "private": {scratchnode.PrivateRoot}} {
		t.Run(name, func(t *testing.T) {
			withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
				node := scratchnode.NewNode(t, variants...)
				path := node.MountPoint()
				for range 16 {
					node.Tmpfs(path)
				}

				cleanUp(t, node, path, mounter)
			})
		})
	}
}

func TestCleanupLeavesNoCopyOnTheSourceOfRepeatedBinds(t *testing.T) {
	withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
		for binds := 2; binds <= 5; binds++ {
			node := scratchnode.NewNode(t)
			for _, source := range []string{node.HostDir("data"), node.Fill(node.Tmpfs(node.Root, "plugins", "staged"), "data")} {
				neighbour := node.Bind(source, node.MountPoint())
				before := node.Mounts(node.Base)
				path := node.MountPoint()
				for range binds {
					node.Bind(source, path)
				}

				require.NoError(t, mountutil.CleanupMountPoint(path, mounter, true))

				node.RequireGone(path)
				assert.Equal(t, before, node.Mounts(node.Base), "%d binds", binds)
				assert.FileExists(t, filepath.Join(neighbour, "data"))
				node.RequireIntact(source)
			}
		}
	})
}

func TestCleanupOfRepeatedBindsLeavesTheHostItsOwnBindOfTheSource(t *testing.T) {
	// "p" binds the source on the pod's path, "h" is the host binding it over itself read-only, and "r" clones the kubelet root.
	for _, order := range []string{"ph", "hpp", "php", "pph", "ppph", "pphp", "pphr"} {
		node := scratchnode.NewNode(t)
		source, path := node.HostDir("data"), node.MountPoint()
		var own scratchnode.Listed
		for _, who := range order {
			switch before := len(node.Mounts(source)); who {
			case 'p':
				node.Bind(source, path)
			case 'h':
				own = node.Mounts(node.ReadOnlyBind(source, source))[before]
			case 'r':
				node.RecursiveBind(node.Root, node.Root)
			}
		}

		require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))

		node.RequireGone(path)
		assert.Contains(t, node.Mounts(source), own, order)
	}
}

// No table tells that from a second bind by the pod.
func TestCleanupMayTakeALayerThatOnlyRepeatsTheSource(t *testing.T) {
	node := scratchnode.NewNode(t)
	source := node.HostDir("data")
	before := node.Mounts(node.Base)
	path := node.Bind(source, node.MountPoint())
	node.Bind(source, source)

	require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))

	assert.Equal(t, before, node.Mounts(node.Base))
	node.RequireIntact(source)
}

func TestCleanupOfRepeatedBindsLeavesTheHostABindThatLiesOnOurCopy(t *testing.T) {
	node := scratchnode.NewNode(t)
	disk, source, path := node.Tmpfs(node.Host, "disk"), node.HostDir("data"), node.MountPoint()
	node.Bind(disk, path)
	// These propagate onto the host's disk, so the host's bind repeats a mount that is not its own.
	node.Bind(source, path)
	node.Bind(source, path)
	node.ReadOnlyBind(disk, disk)
	others := node.MountsOutside(path)

	require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))

	node.RequireGone(path)
	assert.Equal(t, others, node.MountsOutside(path))
}

func TestCleanupExplainsNestedTreesOverFilesHoweverManyCopiesTheyHave(t *testing.T) {
	node := scratchnode.NewNode(t)
	host, path := node.HostDir("data"), node.MountPoint()
	submount := node.Fill(node.Tmpfs(host, "submount"), "data")
	bare := node.Bind(node.Fill(path, "a/b/c/data"), node.Base, "bare")
	node.Propagate(unix.MS_PRIVATE, bare)
	for view := range 30 {
		node.RecursiveBind(node.Root, node.Base, "view"+strconv.Itoa(view))
	}
	for _, dir := range []string{"a/b/c", "a/b", "a"} {
		node.RecursiveBind(host, path, dir)
	}

	require.ErrorContains(t, mountutil.Cleanup(t.Context(), path, nil), "files lie beneath")

	node.RequireIntact(host, submount)
	node.RequireMounted(1, submount)
	assert.FileExists(t, filepath.Join(bare, "a/b/c/data"))
}

func TestCleanupLeavesNoCopyWhenSeveralPodsRepeatedTheirBinds(t *testing.T) {
	for _, order := range [][]int{{0, 1, 2}, {2, 1, 0}, {1, 0, 2}} {
		node := scratchnode.NewNode(t)
		source := node.HostDir("data")
		before := node.Mounts(node.Base)
		paths := []string{node.MountPoint(), node.MountPoint(), node.MountPoint()}
		for _, path := range paths {
			for range 4 {
				node.Bind(source, path)
			}
		}

		for _, pod := range order {
			require.FileExists(t, filepath.Join(paths[pod], "data"))
			require.NoError(t, mountutil.Cleanup(t.Context(), paths[pod], nil))
		}

		assert.Equal(t, before, node.Mounts(node.Base), order)
	}
}

func TestCleanupOfRepeatedBindsLeavesANeighbourItsReadOnlyLayer(t *testing.T) {
	node := scratchnode.NewNode(t)
	source, path, neighbour := node.HostDir("data"), node.MountPoint(), node.MountPoint()
	node.Bind(source, node.Bind(source, path))
	node.Bind(source, neighbour)
	require.NoError(t, mountutil.New("").Mount(source, neighbour, "", []string{"bind", "ro"}))

	cleanUp(t, node, path, nil)

	assert.ErrorIs(t, os.WriteFile(filepath.Join(neighbour, "new"), nil, 0o600), unix.EROFS)
}

func TestCleanupRemovesAHungMount(t *testing.T) {
	for name, hang := range map[string]func(node *scratchnode.Node, path string){
		"never reads":    func(node *scratchnode.Node, path string) { node.HungFUSE(path) },
		"never replies":  func(node *scratchnode.Node, path string) { node.SilentFUSE(path) },
		"statfs blocked": func(node *scratchnode.Node, path string) { node.BlockStatfs(node.HungFUSE(path).Path) },
	} {
		t.Run(name, func(t *testing.T) {
			withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
				node := scratchnode.NewNode(t)
				path := node.MountPoint()
				hang(node, path)

				require.NoError(t, testengine.SkippingWaits(func() error { return mountutil.Cleanup(t.Context(), path, mounter) }))

				node.RequireGone(path)
			})
		})
	}
}

func TestCleanupWithForceEvictsBeforeItForces(t *testing.T) {
	node := scratchnode.NewNode(t)
	shared := node.HungFUSE(node.Root, "plugins", "staged")
	path := node.Bind(shared.Path, node.MountPoint())
	node.BlockStatfs(path)

	require.NoError(t, testengine.SkippingWaits(func() error {
		return mountutil.CleanupMountWithForce(path, new(mountutil.Mounter), true, time.Millisecond)
	}))

	node.RequireGone(path)
	assert.True(t, shared.Connected())
}

func TestCleanupLeavesAHungMountThatIsHeldUnlessForced(t *testing.T) {
	for name, force := range map[string]func(path string) error{
		"WithForce": func(path string) error {
			return mountutil.Cleanup(within(t, 8*time.Second), path, nil, mountutil.WithForce())
		},
		"CleanupMountWithForce": func(path string) error {
			return mountutil.CleanupMountWithForce(path, new(mountutil.Mounter), true, 100*time.Millisecond)
		},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			fuse := node.HungFUSE(node.MountPoint())
			holder := node.Hold(scratchnode.Here, scratchnode.Handle, fuse.Path)

			require.ErrorContains(t, testengine.SkippingWaits(func() error { return mountutil.Cleanup(within(t, 8*time.Second), fuse.Path, nil) }), "pid "+strconv.Itoa(holder.PID))
			node.RequireMounted(1, fuse.Path)
			require.True(t, fuse.Connected())

			require.NoError(t, testengine.SkippingWaits(func() error { return force(fuse.Path) }))
			node.RequireGone(fuse.Path)
		})
	}
}

func TestCleanupRemovesADeadMountThatIsHeld(t *testing.T) {
	withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
		node := scratchnode.NewNode(t)
		fuse := node.HealthyFUSE(node.MountPoint())
		node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, fuse.Path)
		fuse.Kill()

		cleanUp(t, node, fuse.Path, mounter)
	})
}

func TestCleanupRemovesAMountWhateverItAnswers(t *testing.T) {
	for _, errno := range []unix.Errno{unix.ENOENT, unix.ESTALE, unix.EIO, unix.EACCES, unix.ENOTDIR, unix.EDOM, unix.ENOSYS} {
		t.Run(unix.ErrnoName(errno), func(t *testing.T) {
			withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
				node := scratchnode.NewNode(t)
				path := node.ErringFUSE(errno, node.MountPoint()).Path
				health, err := mountutil.Probe(t.Context(), path)
				require.NoError(t, err)
				assert.Contains(t, []mountutil.Health{mountutil.Dead, mountutil.Unknown}, health)

				cleanUp(t, node, path, mounter)
			})
		})
	}
}

func TestCleanupRemovesAnotherUsersMount(t *testing.T) {
	withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
		node := scratchnode.NewNode(t)
		cleanUp(t, node, node.ForeignFUSE(node.MountPoint()).Path, mounter)
	})
}

func TestCleanupRemovesAChildAndLeavesItsSource(t *testing.T) {
	withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
		node := scratchnode.NewNode(t)
		volume := node.HostDir("data")
		child := node.Fill(node.Tmpfs(volume, "child"), "index")

		cleanUp(t, node, node.RecursiveBind(volume, node.MountPoint()), mounter)

		node.RequireIntact(volume, child)
	})
}

func TestCleanupRemovesAChildThatTheVolumeCovers(t *testing.T) {
	// With no layer, it is as a call left it that was killed after its first unmount.
	for _, layers := range []int{0, 1, 2} {
		node := scratchnode.NewNode(t)
		host := node.HostDir("data")
		path := node.MountPoint()
		node.Bind(host, path, "a", "covered")
		for range layers {
			node.Bind(node.HostDir("volume"), path)
		}

		cleanUp(t, node, path, nil)

		node.RequireIntact(host)
	}
}

func TestCleanupLeavesTheVolumesInADirectoryThatIsNoMountPoint(t *testing.T) {
	node := scratchnode.NewNode(t)
	volume := node.Fill(node.Tmpfs(node.MountPoint()), "data")

	for dir := filepath.Dir(volume); dir != node.Root; dir = filepath.Dir(dir) {
		err := mountutil.Cleanup(t.Context(), dir, nil)

		require.ErrorIs(t, err, unix.ENOTEMPTY)
		require.NotErrorIs(t, err, mountutil.ErrNotEmpty, "that would say that only files are left")
		assert.ErrorContains(t, err, volume)
		node.RequireIntact(volume)
	}
}

func TestCleanupKeepsFilesBeneathTheMountPoint(t *testing.T) {
	for name, cover := range map[string]func(node *scratchnode.Node, path string){
		"no mount":             func(*scratchnode.Node, string) {},
		"one mount":            func(node *scratchnode.Node, path string) { node.Tmpfs(path) },
		"a stack":              func(node *scratchnode.Node, path string) { node.Tmpfs(node.Tmpfs(node.Tmpfs(path))) },
		"a tree":               func(node *scratchnode.Node, path string) { node.Tmpfs(node.Tmpfs(node.Tmpfs(path), "a"), "b") },
		"hung, statfs blocked": func(node *scratchnode.Node, path string) { node.BlockStatfs(node.HungFUSE(path).Path) },
		"a child under a hung layer": func(node *scratchnode.Node, path string) {
			node.Tmpfs(node.Tmpfs(path), "a", "b")
			node.Propagate(unix.MS_SHARED, node.Tmpfs(path))
			node.HungFUSE(path)
		},
		"repeated binds": func(node *scratchnode.Node, path string) {
			host := node.HostDir("data")
			node.Bind(host, node.Bind(host, node.Bind(host, path)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
				node := scratchnode.NewNode(t)
				path := node.Fill(node.MountPoint(), "written/before")
				cover(node, path)

				err := testengine.SkippingWaits(func() error { return mountutil.Cleanup(t.Context(), path, mounter) })

				require.ErrorIs(t, err, mountutil.ErrNotEmpty)
				assert.ErrorContains(t, err, path)
				assert.Empty(t, node.Mounts(path))
				node.RequireIntact(path)
			})
		})
	}
}

func TestCleanupRemovesAHiddenMount(t *testing.T) {
	withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
		node := scratchnode.NewNode(t, scratchnode.PrivateRoot)
		path := node.MountPoint()
		device := node.Disk(path)
		node.HideMounts()

		cleanUp(t, node, path, mounter)

		assert.False(t, node.Claimed(device))
	})
}

func TestCleanupTellsItsObserverOfEachMount(t *testing.T) {
	node := scratchnode.NewNode(t)
	own := node.Tmpfs(node.MountPoint())
	node.Tmpfs(own, "child")
	host := node.HostDir()
	node.Tmpfs(host, "child")
	shared := node.RecursiveBind(host, node.MountPoint())
	var events []mountutil.Event

	for _, path := range []string{own, shared} {
		require.NoError(t, mountutil.Cleanup(t.Context(), path, nil, mountutil.WithObserver(func(e mountutil.Event) { events = append(events, e) })))
	}

	assert.Equal(t, []mountutil.Event{
		{Kind: mountutil.EventUnmounted, Path: own + "/child", FSType: "tmpfs"},
		{Kind: mountutil.EventUnmounted, Path: own, FSType: "tmpfs"},
		{Kind: mountutil.EventEvicted, Path: shared, FSType: "tmpfs"},
		{Kind: mountutil.EventEvicted, Path: shared + "/child", FSType: "tmpfs"},
	}, events)
}

func TestCleanupUnmountsThroughAWrapperByTheCallersPath(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.Tmpfs(node.MountPoint())
	given := node.Symlink(node.Root, node.Base, "link") + strings.TrimPrefix(path, node.Root)
	wrapper := &scratchnode.Recorder{Interface: mountutil.New("")}

	require.NoError(t, mountutil.CleanupMountPoint(given+"/", wrapper, true))

	node.RequireGone(path)
	assert.Equal(t, []string{given}, wrapper.Unmounted())
}

func TestCleanupAsksAFakeAsUpstreamDoes(t *testing.T) {
	type helper func(string, mount.Interface, bool) error
	type outcome struct {
		Log    []mount.FakeAction
		Err    error
		Exists bool
	}
	t.Chdir(t.TempDir())
	for name, prepare := range map[string]func(fake *mount.FakeMounter, path string){
		"not mounted": func(*mount.FakeMounter, string) {},
		"mounted": func(f *mount.FakeMounter, path string) {
			f.MountPoints = []mount.MountPoint{{Device: "/dev/sdb", Path: path}}
		},
		"no check":    func(f *mount.FakeMounter, _ string) { f.WithSkipMountPointCheck() },
		"gone":        func(_ *mount.FakeMounter, path string) { require.NoError(t, os.Remove(path)) },
		"check fails": func(f *mount.FakeMounter, path string) { f.MountCheckErrors = map[string]error{path: unix.EDOM} },
		"unmount fails": func(f *mount.FakeMounter, path string) {
			f.MountPoints = []mount.MountPoint{{Device: "/dev/sdb", Path: path}}
			f.UnmountFunc = func(string) error { return unix.EDOM }
		},
	} {
		for _, path := range []string{filepath.Join(t.TempDir(), "target"), "relative"} {
			run := func(cleanup helper) outcome {
				require.NoError(t, os.MkdirAll(path, 0o755))
				fake := mountutil.NewFakeMounter(nil)
				prepare(fake, path)
				err := cleanup(path, fake, true)
				_, statErr := os.Stat(path)
				return outcome{fake.GetLog(), err, statErr == nil}
			}
			assert.Equal(t, run(mount.CleanupMountPoint), run(mountutil.CleanupMountPoint), "%s, %s", name, path)
		}
	}
}

func TestCleanupUnmountsWhatItsTargetIsASymlinkTo(t *testing.T) {
	withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
		node := scratchnode.NewNode(t)
		target, point := node.MountPoint(), node.Mkdir(node.Host, "disks", "pv")
		node.Must(os.Remove(target))
		device := node.Disk(point)
		node.Tmpfs(point)
		holder := node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, node.Symlink(point, target))

		require.ErrorIs(t, testengine.SkippingWaits(func() error { return mountutil.Cleanup(t.Context(), target, mounter) }), unix.EBUSY)
		require.True(t, node.Exists(target))
		holder.Stop()
		require.NoError(t, mountutil.Cleanup(t.Context(), target, mounter))

		node.RequireGone(target)
		assert.False(t, node.Claimed(device))
		assert.DirExists(t, point, "it is not the caller's to remove")
	})
}

func TestCleanupStopsAtTheMountsInsideWhatASymlinkLeadsTo(t *testing.T) {
	node := scratchnode.NewNode(t)
	volume := node.Tmpfs(node.MountPoint())
	link := node.Symlink(node.Root, node.Base, "link")

	require.ErrorContains(t, mountutil.Cleanup(t.Context(), link, nil), "target is busy")

	node.RequireMounted(1, volume)
}

func TestCleanupFollowsNoSymlinkAmongAPodsOwnFiles(t *testing.T) {
	withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
		node := scratchnode.NewNode(t)
		others := node.Tmpfs(node.MountPoint())
		for _, dir := range []string{node.EmptyDir(), node.MountPoint(), node.Pod() + "/volume-subpaths/pv/app"} {
			cleanUp(t, node, node.Symlink(others, dir, "0"), mounter)
		}
	})
}

func TestCleanupRefusesBadInput(t *testing.T) {
	withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
		node := scratchnode.NewNode(t)
		path := node.Tmpfs(node.MountPoint())
		t.Chdir(filepath.Dir(path))
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()

		assert.ErrorContains(t, mountutil.Cleanup(t.Context(), "", mounter), "empty")
		assert.ErrorContains(t, mountutil.Cleanup(t.Context(), "mount", mounter), "not absolute")
		assert.ErrorContains(t, mountutil.Cleanup(cancelled, "/", mounter), "root directory")
		assert.ErrorIs(t, mountutil.Cleanup(cancelled, path, mounter), context.Canceled)
		assert.NoError(t, mountutil.Cleanup(t.Context(), path+"-gone/long/ago", mounter))

		node.RequireMounted(1, path)
	})
}

func TestCleanupReturnsWhenThePathLiesInAHungMount(t *testing.T) {
	node := scratchnode.NewNode(t)
	fuse := node.HungFUSE(node.Root, "pods")

	err := mountutil.Cleanup(soon(t), filepath.Join(fuse.Path, "pod", "mount"), nil)

	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "hung")
}
