package promises_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/internal/testutil/testengine"
	"github.com/unstick/unstick/mountutil"
)

// One is within a probe's time for a single question, and one is past it.
var delays = []time.Duration{1200 * time.Millisecond, 2500 * time.Millisecond}

func TestAWorkingMountInUseStaysWhateverAProbeMakesOfIt(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]scratchnode.Server{
		"slow":            {Delay: delays[0]},
		"slower":          {Delay: delays[1]},
		"another user's":  {UID: 1000},
		"declines statfs": {StatfsErrno: unix.EOPNOTSUPP},
		"ignores statfs":  {MuteStatfs: true},
	} {
		for _, call := range []string{"Cleanup", "Unmount"} {
			t.Run(name+"/"+call, func(t *testing.T) {
				t.Parallel()
				node := scratchnode.NewNode(t)
				fuse := node.ServedFUSE(server, node.MountPoint())
				if server.MuteStatfs {
					node.Bind(fuse.Path, node.MountPoint()) // the last mount would be pending, as umount(8) would wait
				}
				node.Hold(scratchnode.Here, scratchnode.Handle, fuse.Path)
				driver := newCaller(t, node, blind)
				defer fuse.Kill() // a process cannot end before its requests have an answer

				for range 2 {
					result := driver.call(request{Call: call, Path: fuse.Path})

					require.True(t, result.Busy, "%+v", result)
					node.RequireMounted(1, fuse.Path)
				}
			})
		}
	}
}

func TestASlowMountThatNobodyUsesGoes(t *testing.T) {
	t.Parallel()
	for _, delay := range delays {
		t.Run(delay.String(), func(t *testing.T) {
			t.Parallel()
			node := scratchnode.NewNode(t)
			path := node.SlowFUSE(delay, node.MountPoint()).Path
			driver := newCaller(t, node, blind)
			// As a driver does. Its question may still be open during the unmount.
			driver.call(request{Call: "IsMountPoint", Path: path})

			require.Empty(t, driver.call(request{Call: "Cleanup", Path: path}))

			node.RequireGone(path)
		})
	}
}

func TestAWorkingMountInUseStaysUnderOtherMountsToo(t *testing.T) {
	t.Parallel()
	for name, cover := range map[string]func(node *scratchnode.Node, path string){
		"a layer": func(node *scratchnode.Node, path string) { node.Tmpfs(path) },
		"a child": func(node *scratchnode.Node, path string) { node.Tmpfs(path, "dir") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := scratchnode.NewNode(t)
			staged := node.HealthyFUSE(node.Root, "plugins", "staged").Path
			path := node.Bind(staged, node.MountPoint())
			node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, path)
			cover(node, path)
			volume := node.Mounts(path)[0]

			assert.NotEmpty(t, newCaller(t, node, blind).call(request{Call: "Cleanup", Path: path}))

			assert.Contains(t, node.Mounts(path), volume)
		})
	}
}

func TestForceSparesTheConnectionOfASlowServer(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ delay, timeout time.Duration }{{delays[0], time.Millisecond}, {delays[1], 10 * time.Second}} {
		t.Run(fmt.Sprint(c.delay, c.timeout), func(t *testing.T) {
			t.Parallel()
			node := scratchnode.NewNode(t)
			shared := node.SlowFUSE(c.delay, node.MountPoint())
			path := node.Bind(shared.Path, node.MountPoint())
			node.Hold(scratchnode.Here, scratchnode.Handle, path)
			var busy *mountutil.BusyError

			require.ErrorAs(t, mountutil.CleanupMountWithForce(path, new(mountutil.Mounter), true, c.timeout), &busy)
			require.ErrorAs(t, mountutil.Cleanup(t.Context(), path, nil, mountutil.WithForce()), &busy)
			require.ErrorAs(t, new(mountutil.Mounter).UnmountWithForce(path, c.timeout), &busy)

			node.RequireMounted(1, path)
			assert.True(t, shared.Connected())
		})
	}
}

func TestForceSparesASharedConnectionThatOnlyStalls(t *testing.T) {
	t.Parallel()
	node := scratchnode.NewNode(t)
	shared := node.SlowFUSE(4*time.Second, node.MountPoint())
	path := node.Bind(shared.Path, node.MountPoint())
	node.BlockStatfs(path)

	require.Empty(t, newCaller(t, node, blind).call(request{Call: "CleanupMountWithForce", Path: path, ForceAfter: time.Second}))

	node.RequireGone(path)
	assert.True(t, shared.Connected())
}

func TestAWriterThatWaitsForItsServerIsAHolder(t *testing.T) {
	scratchnode.NeedRoot(t)
	shortenSilences(t)
	node := scratchnode.NewNode(t)
	fuse := node.ServedFUSE(scratchnode.Server{Mute: true}, node.MountPoint())
	node.BlockCreate(filepath.Join(fuse.Path, "new"))

	err := testengine.SkippingWaits(func() error { return mountutil.Cleanup(t.Context(), fuse.Path, nil) })

	require.ErrorContains(t, err, fmt.Sprintf("pid %d ", os.Getpid()))

	node.RequireMounted(1, fuse.Path)
}

// The mount has gone, so nothing calls for the force.
func TestForceLeavesAConnectionAloneThatIsNotInTheWay(t *testing.T) {
	t.Parallel()
	node := scratchnode.NewNode(t)
	fuse := node.HungFUSE(node.MountPoint())
	container := node.Bind(fuse.Path, node.Base, "container")
	node.Propagate(unix.MS_PRIVATE, container)
	node.BlockStatfs(container)

	require.NoError(t, mountutil.Cleanup(t.Context(), fuse.Path, nil, mountutil.WithForce()))

	node.RequireGone(fuse.Path)
	assert.True(t, fuse.Connected())
}

func TestAShortDeadlineIsNoProofThatAServerHangs(t *testing.T) {
	t.Parallel()
	node := scratchnode.NewNode(t)
	path := node.SlowFUSE(delays[0], node.MountPoint()).Path
	node.Hold(scratchnode.Here, scratchnode.InTransit, path)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()

	require.Error(t, mountutil.Cleanup(ctx, path, nil))

	node.RequireMounted(1, path)
}
