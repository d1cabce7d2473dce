package promises_test

import (
	"context"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/teardown/decide"
	"github.com/unstick/unstick/internal/teardown/unmount"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/subpath"
)

func TestTheNextPodFindsItsVolumeAndNotTheLastPodsLayer(t *testing.T) {
	for layer, mount := range map[string]func(node *scratchnode.Node, path string){
		"tmpfs":        func(node *scratchnode.Node, path string) { node.Tmpfs(path) },
		"ramfs":        func(node *scratchnode.Node, path string) { node.Mount("ramfs", "ramfs", 0, "", path) },
		"dead FUSE":    func(node *scratchnode.Node, path string) { node.DeadFUSE(path) },
		"working FUSE": func(node *scratchnode.Node, path string) { node.HealthyFUSE(path) },
		"overlay": func(node *scratchnode.Node, path string) {
			node.Mount("overlay", "overlay", 0, "lowerdir="+node.HostDir()+":"+node.HostDir(), path)
		},
		"65 of them": func(node *scratchnode.Node, path string) {
			for range 65 {
				node.Tmpfs(path)
			}
		},
	} {
		for name, s := range map[string]sight{"sees all": {}, "blind": blind} {
			t.Run(layer+"/"+name, func(t *testing.T) {
				node := scratchnode.NewNode(t)
				staged := node.CSIStaged("pv")
				node.Disk(staged)
				path := node.Bind(node.Fill(staged, "file"), node.MountPoint())
				mount(node, path)

				require.Empty(t, newCaller(t, node, s).call(request{Call: "Cleanup", Path: path}))

				node.RequireGone(path)
				node.RequireMounted(1, staged)
				assert.FileExists(t, filepath.Join(node.Bind(staged, node.MountPoint()), "file"))
			})
		}
	}
}

func TestATmpfsGoesFromTheHostsDiskToo(t *testing.T) {
	node := scratchnode.NewNode(t)
	node.Disk(node.Host, "disk")
	source := node.Fill(node.Mkdir(node.Host, "disk", "pv"), "file")
	path := node.Tmpfs(node.Bind(source, node.MountPoint()))

	require.Empty(t, newCaller(t, node, blind).call(request{Call: "Cleanup", Path: path}))

	node.RequireIntact(source)
}

func TestADeadLayerGoesFromAnySource(t *testing.T) {
	node := scratchnode.NewNode(t)
	source := node.HostDir("file")
	path := node.Bind(source, node.MountPoint())
	node.Hold(scratchnode.Here, scratchnode.Handle, node.DeadFUSE(path).Path)

	require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))

	node.RequireMounted(0, source)
}

func TestALayerGoesFromItsSourceWhateverKeepsTheRest(t *testing.T) {
	node := scratchnode.NewNode(t)
	staged := node.CSIStaged("pv")
	node.Disk(staged)
	path := node.Bind(staged, node.MountPoint())
	node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, path)
	node.Tmpfs(path)

	require.ErrorIs(t, mountutil.Cleanup(t.Context(), path, nil), unix.EBUSY)

	node.RequireMounted(1, staged)
}

func TestALayerWithAChildIsNotLeftForTheNextPod(t *testing.T) {
	node := scratchnode.NewNode(t)
	staged := node.CSIStaged("pv")
	node.Disk(staged)
	path := node.Bind(staged, node.MountPoint())
	node.Tmpfs(node.Tmpfs(path), "child")

	require.ErrorContains(t, mountutil.Cleanup(t.Context(), path, nil), "in place of its volume")

	// As the error advises.
	node.Must(unix.Unmount(staged, unix.MNT_DETACH))
	require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))
	node.RequireMounted(1, staged)
}

func TestALayerOverASubPathKeepsNoPod(t *testing.T) {
	for _, layers := range []int{1, 65} {
		node := scratchnode.NewNode(t)
		staged, pod := node.CSIStaged("pv"), node.Pod()
		node.Disk(staged)
		published := node.Bind(staged, node.CSIVolume(pod, "pv"))
		target, _, err := subpaths.PrepareSafeSubpath(subpath.Subpath{
			Path: node.Mkdir(published, "sub"), VolumeName: "pv", VolumePath: published, PodDir: pod, ContainerName: "app",
		})
		require.NoError(t, err)
		for range layers {
			node.Tmpfs(target)
		}

		require.NoError(t, subpaths.CleanSubPaths(pod, "pv"))
		driver := newCaller(t, node, blind)
		require.Empty(t, driver.call(request{Call: "Cleanup", Path: published}))
		require.Empty(t, driver.call(request{Call: "Cleanup", Path: staged}))

		node.RequireGone(staged)
	}
}

func TestAStackThatStockWouldClearGoesWhateverIsDenied(t *testing.T) {
	for name, c := range map[string]struct {
		confinement string
		layers      int
		variants    []scratchnode.Variant
	}{
		"too deep to unmount from beneath": {"no hostPID", 66, nil},
		"no unshare":                       {"no unshare", 1, nil},
		"a private root and no eviction":   {"eviction off", 1, []scratchnode.Variant{scratchnode.PrivateRoot}},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t, c.variants...)
			disk := node.Mkdir(node.Host, "disk")
			node.Disk(disk)
			path := node.MountPoint()
			for i := range 1 + c.layers {
				node.Bind(node.Mkdir(disk, strconv.Itoa(i)), path)
			}

			require.Empty(t, confined(node, c.confinement, "Cleanup", path))

			node.RequireGone(path)
		})
	}
}

func TestTheHostKeepsWhatCoveredADirectoryThatWasBoundTwiceInsideTheVolume(t *testing.T) {
	node := scratchnode.NewNode(t)
	source := node.HostDir("file")
	cover := node.Fill(node.Tmpfs(source, "covered"), "file")
	bare := filepath.Join(node.Bind(source, node.Host, "view"), "covered")
	path := node.CSIStaged("pv")
	node.Disk(path)
	node.Bind(bare, node.Bind(bare, path, "inside"))

	assert.True(t, newCaller(t, node, blind).call(request{Call: "Cleanup", Path: path}).Busy)

	node.RequireIntact(cover)
}

func TestAWholeDiskIsItsOwnOriginOnlyWhereItIsKnownToBe(t *testing.T) {
	node := scratchnode.NewNode(t)
	hosts := node.Mkdir(node.Host, "disk")
	node.Disk(hosts)
	bound, staged, made := node.Bind(hosts, node.MountPoint()), node.CSIStaged("pv"), node.MountPoint()
	node.Disk(staged)
	device := node.Device(8)
	node.Run("mkfs.ext4", "-q", device)
	driver := newCaller(t, node, blind)
	require.Empty(t, driver.call(request{Call: "mount", Source: device, Path: made}))
	for _, dir := range []string{hosts, staged, made} {
		node.Tmpfs(dir, "child")
	}

	assert.Regexp(t, "target is busy.*child.*cannot see", driver.call(request{Call: "Cleanup", Path: bound}).Error)
	assert.Empty(t, driver.call(request{Call: "Cleanup", Path: staged}))
	assert.Empty(t, driver.call(request{Call: "Cleanup", Path: made}))

	node.RequireMounted(1, hosts, "child")
}

// The reads of the table are counted, since they are what would make the time grow with the square of the mounts.
func TestThousandsOfMountsShareTheirReadsOfTheTable(t *testing.T) {
	for name, build := range map[string]func(node *scratchnode.Node, count int) (remove func(context.Context) error){
		"recursive binds in an emptyDir": func(node *scratchnode.Node, count int) func(context.Context) error {
			dir, host := node.EmptyDir(), node.HostDir("file")
			node.Tmpfs(host, "submount")
			for i := range count {
				node.RecursiveBind(host, dir, strconv.Itoa(i))
			}
			return func(ctx context.Context) error {
				defer node.RequireMounted(1, host, "submount")
				return emptydir.TearDown(ctx, dir)
			}
		},
		"recursive binds of a disk": func(node *scratchnode.Node, count int) func(context.Context) error {
			dir, host := node.EmptyDir(), node.HostDir("file")
			node.Disk(host, "disk")
			for i := range count {
				node.RecursiveBind(host, dir, strconv.Itoa(i))
			}
			return func(ctx context.Context) error { return emptydir.TearDown(ctx, dir) }
		},
		"a stack": func(node *scratchnode.Node, count int) func(context.Context) error {
			path := node.MountPoint()
			for range count {
				node.Tmpfs(path)
			}
			return func(ctx context.Context) error { return mountutil.Cleanup(ctx, path, nil) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			node, count := scratchnode.NewNode(t), rounds(500, 3000)
			remove := build(node, count)
			tables := map[*mounttable.Table]bool{}
			ctx := unmount.WithAuditor(t.Context(), func(_ decide.Step, facts decide.Facts) func() {
				if facts.Point != nil {
					tables[facts.Point.Table] = true
				}
				return func() {}
			})

			require.NoError(t, remove(ctx))

			assert.Empty(t, node.Mounts(node.Root+"/pods"))
			assert.Less(t, len(tables), count/4)
		})
	}
}

func TestALayerThatIsServedFromTheOneBeneathGoes(t *testing.T) {
	for layer, mount := range map[string]func(node *scratchnode.Node, path string){
		"a daemon": func(node *scratchnode.Node, path string) {
			scratchnode.NeedProgram(t, "bindfs")
			node.Run("bindfs", path, path)
		},
		"an image": func(node *scratchnode.Node, path string) {
			image := node.Write(string(make([]byte, 1<<20)), path, "image")
			node.Run("mkfs.ext4", "-q", "-O", "^has_journal", image)
			node.Run("mount", "-o", "loop", image, path)
		},
	} {
		for name, s := range map[string]sight{"sees all": {}, "blind": blind} {
			t.Run(layer+"/"+name, func(t *testing.T) {
				node := scratchnode.NewNode(t)
				node.Disk(node.Host, "disk")
				source := node.Mkdir(node.Host, "disk", "pv")
				direct, bound := node.MountPoint(), node.Bind(source, node.MountPoint())
				node.Disk(direct)
				for _, path := range []string{direct, bound} {
					mount(node, path)
					call := request{Call: "Cleanup", Path: path}

					if s == blind {
						require.Empty(t, newCaller(t, node, s).call(call))
					} else {
						require.Empty(t, call.perform(t.Context()))
					}

					node.RequireGone(path)
				}
			})
		}
	}
}
