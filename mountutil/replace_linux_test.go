package mountutil_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

var errServerAway = errors.New("the server is away")

// writeAsAContainer writes where a container that starts now would.
func writeAsAContainer(path string) error {
	return os.WriteFile(filepath.Join(path, "stray"), nil, 0o600)
}

func TestAFailedReplacementLeavesTheTargetCovered(t *testing.T) {
	for name, kill := range deaths {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			host, path := node.HostDir("db"), node.MountPoint()
			kill(node, path)
			before := node.Mounts(path)[0]
			failing := mountingBy(func(func() error) error {
				if features.Try(features.OpenTree) {
					assert.Error(t, writeAsAContainer(path), "during the attempt")
				}
				return errServerAway
			})

			for _, err := range []error{
				mountutil.EnsureMounted(t.Context(), failing, bindSpec(host, path)),
				mountutil.EnsureMounted(t.Context(), failing, mountutil.Spec{Source: "server.invalid:/export", Target: path, FSType: "nfs"}),
				mountutil.EnsureMounted(t.Context(), nil, mountutil.Spec{Target: path, Mount: func(context.Context) error { return errServerAway }}),
				mountutil.EnsureMounted(t.Context(), nil, mountutil.Spec{
					Source: host, Target: path, Options: []string{"bind"}, Mounted: func(context.Context) error { return errServerAway },
				}),
			} {
				assert.ErrorIs(t, err, errServerAway)
			}

			node.RequireMounted(1, path)
			assert.Error(t, writeAsAContainer(path))
			assert.Equal(t, mountutil.Dead, stats(t, path).Health)
			if before.Type == "fuse.faults" && features.Try(features.OpenTree) {
				assert.Equal(t, before.Type, node.Mounts(path)[0].Type)
			}
			require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(host, path)))
			node.RequireMounted(1, path)
			assert.FileExists(t, filepath.Join(path, "db"))
			cleanUp(t, node, path, nil)
		})
	}
}

func TestAStandInIsNoVolumeAndGoesInACleanup(t *testing.T) {
	node := scratchnode.NewNode(t)
	staged := node.CSIStaged("pv")
	spec := mountutil.Spec{Source: node.Disk(staged), Target: staged, FSType: "ext4", Options: []string{"nonsense"}}
	node.ShutDownDisk(staged)
	require.ErrorContains(t, mountutil.EnsureMounted(t.Context(), nil, spec), "mount failed")

	assert.False(t, node.Claimed(spec.Source), "the disk can be checked or detached")
	assert.ErrorContains(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(staged, node.MountPoint())), "the source is dead")
	_, err := mountutil.New("").IsMountPoint(staged)
	assert.True(t, mountutil.IsCorruptedMnt(err), "%v", err)
	cleanUp(t, node, staged, nil)
}

func TestNoWriteReachesTheNodesDiskWhileADeadBindIsReplaced(t *testing.T) {
	node := scratchnode.NewNode(t)
	probe := node.Tmpfs(node.MountPoint())
	tree, err := unix.OpenTree(unix.AT_FDCWD, node.Tmpfs(node.MountPoint()), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		defer dirfd.Close(tree)
		const beneath = 0x200
		err = unix.MoveMount(tree, "", unix.AT_FDCWD, probe, unix.MOVE_MOUNT_F_EMPTY_PATH|beneath)
	}
	if err != nil || !features.Try(features.OpenTree) {
		t.Skip("needs Linux 6.5")
	}
	for range 20 {
		staged, path := node.DeadFUSE(node.MountPoint()).Path, node.MountPoint()
		node.Bind(staged, path)
		var stop atomic.Bool
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			for !stop.Load() {
				_ = writeAsAContainer(path) // it fails until the volume is back
			}
		}()

		err := mountutil.EnsureMounted(t.Context(), nil, bindSpec(node.HostDir(), path))

		stop.Store(true)
		<-stopped
		require.NoError(t, err)
		node.RequireMounted(1, staged)
		node.Must(unix.Unmount(path, unix.MNT_DETACH))
		require.NoFileExists(t, filepath.Join(path, "stray"))
	}
}

func TestAReplacementTakesNothingOffItsSource(t *testing.T) {
	node := scratchnode.NewNode(t)
	staged, path := node.Tmpfs(node.CSIStaged("pv")), node.DeadFUSE(node.MountPoint()).Path
	// A neighbour has a layer on its own bind of the source, which the source does not have.
	neighbour := node.Bind(staged, node.MountPoint())
	node.Propagate(unix.MS_SLAVE, neighbour)
	node.Tmpfs(neighbour)
	others := node.MountsOutside(path)

	require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(staged, path)))

	assert.Equal(t, others, node.MountsOutside(path))
	node.Fill(node.Tmpfs(staged, "later"), "file")
	assert.FileExists(t, filepath.Join(path, "later", "file"), "it still receives its source's mounts")
}

func TestTheHostGetsTheMountThatADriversContainerHasReplaced(t *testing.T) {
	node := scratchnode.NewNode(t)
	staged, path := node.Fill(node.Tmpfs(node.CSIStaged("pv")), "db"), node.CSIVolume(node.Pod(), "pv")
	node.DeadFUSE(path)

	for range 2 {
		require.NoError(t, node.StartContainer("ensure", staged, path).Wait())
		node.RequireMounted(1, path)
		assert.FileExists(t, filepath.Join(path, "db"))
	}
	cleanUp(t, node, path, nil)
}

func TestAFailingMountThatIsInUseStays(t *testing.T) {
	t.Parallel()
	node := scratchnode.NewNode(t)
	fuse := node.HealthyFUSE(node.MountPoint())
	node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, fuse.Path)
	fuse.Become(scratchnode.Server{Errno: unix.EIO})
	before := node.Mounts(node.Base)

	for _, spec := range []mountutil.Spec{{Source: "faults", Target: fuse.Path, FSType: "fuse"}, bindSpec(node.HostDir(), fuse.Path)} {
		var busy *mountutil.BusyError
		require.ErrorAs(t, mountutil.EnsureMounted(t.Context(), nil, spec), &busy)
	}

	assert.Equal(t, before, node.Mounts(node.Base))
	fuse.Become(scratchnode.Server{})
	assert.Equal(t, mountutil.Healthy, stats(t, fuse.Path).Health)
}

func TestAReplacementKeepsTheMountPointsModeAndOwner(t *testing.T) {
	scratchnode.NeedRoot(t)
	for name, layers := range map[string]int{"one layer": 1, "a stack": 2} {
		for kind, kill := range deaths {
			t.Run(name+" of "+kind, func(t *testing.T) {
				node := scratchnode.NewNode(t)
				path := node.MountPoint()
				node.Must(errors.Join(os.Chown(path, 1000, 2000), unix.Chmod(path, 0o2777)))
				for range layers - 1 {
					node.Tmpfs(path)
				}
				kill(node, path)

				require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(node.HostDir(), path)))

				node.Must(unix.Unmount(path, 0))
				var st unix.Stat_t
				node.Must(unix.Stat(path, &st))
				assert.Equal(t, []uint32{unix.S_IFDIR | 0o2777, 1000, 2000}, []uint32{st.Mode, st.Uid, st.Gid})
			})
		}
	}
}

func TestABindWhoseSourceWasMadeAgainIsReplaced(t *testing.T) {
	for name, create := range map[string]func(node *scratchnode.Node, source string){
		"a directory": func(node *scratchnode.Node, source string) { node.Mkdir(source) },
		"a file":      func(node *scratchnode.Node, source string) { node.Write("", source) },
		"a device": func(node *scratchnode.Node, source string) {
			var st unix.Stat_t
			node.Must(unix.Stat(node.Device(1), &st))
			node.Must(unix.Mknod(source, unix.S_IFBLK|0o600, int(st.Rdev)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			spec := bindSpec(filepath.Join(node.Host, "source"), filepath.Join(node.Pod(), "mount"))
			create(node, spec.Source)
			require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, spec))
			node.Must(os.Remove(spec.Source))
			require.ErrorIs(t, mountutil.EnsureMounted(t.Context(), nil, spec), os.ErrNotExist)
			create(node, spec.Source)

			require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, spec))

			node.RequireMounted(1, spec.Target)
			source, sourceErr := os.Stat(spec.Source)
			target, targetErr := os.Stat(spec.Target)
			require.NoError(t, errors.Join(sourceErr, targetErr))
			assert.True(t, os.SameFile(source, target))
		})
	}
}
