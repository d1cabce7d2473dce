package promises_test

import (
	"context"
	"os"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/internal/testutil/testengine"
	"github.com/unstick/unstick/mountutil"
)

func stall(fuse *scratchnode.FUSE, duration time.Duration) (end time.Time) {
	end = time.Now().Add(duration)
	fuse.Become(scratchnode.Server{StallUntil: end})
	return end
}

func TestAStalledDaemonKeepsItsLastMountUntilItAnswers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		call  string
		sight sight
		cover func(node *scratchnode.Node, path string)
	}{
		"Cleanup":       {call: "Cleanup", sight: blind},
		"Unmount":       {call: "Unmount", sight: blind},
		"under a layer": {call: "Cleanup", sight: blind, cover: func(node *scratchnode.Node, path string) { node.HealthyFUSE(path) }},
		"hidden": {call: "Cleanup", cover: func(node *scratchnode.Node, _ string) {
			node.Propagate(unix.MS_PRIVATE, node.Root)
			node.HideMounts()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := scratchnode.NewNode(t)
			fuse := node.HealthyFUSE(node.CSIStaged("bucket"))
			daemons := node.Mounts(fuse.Path)[0]
			if c.cover != nil {
				c.cover(node, fuse.Path)
			}
			driver := newCaller(t, node, c.sight)
			end := stall(fuse, 5*time.Second)

			result := driver.call(request{Call: c.call, Path: fuse.Path})

			require.Empty(t, result)
			assert.False(t, time.Now().Before(end), "%v went during the stall", daemons)
			assert.Empty(t, node.MountsOf(driver.PID, fuse.Path))
		})
	}
}

func TestASilentDaemonsLastMountIsPendingAndItsBindsAreNot(t *testing.T) {
	t.Parallel()
	node := scratchnode.NewNode(t)
	fuse := node.HungFUSE(node.CSIStaged("bucket"))
	published := node.Bind(fuse.Path, node.MountPoint())

	require.Empty(t, newCaller(t, node, blind).call(request{Call: "Cleanup", Path: published, SkipWaits: true}))
	for range 2 {
		result := newCaller(t, node, blind).call(request{Call: "Cleanup", Path: fuse.Path, Limit: 3 * time.Second, SkipWaits: true})

		require.True(t, result.Pending, "%+v", result)
		node.RequireMounted(1, fuse.Path)
	}

	// The mount is still there for whoever gives the data up.
	require.NoError(t, mountutil.Abort(t.Context(), fuse.Path))
	require.NoError(t, mountutil.Cleanup(t.Context(), fuse.Path, nil))
	node.RequireGone(fuse.Path)
}

func TestOfMountsThatGoAtOnceOneStaysForTheDaemon(t *testing.T) {
	node := scratchnode.NewNode(t)
	paths := []string{node.HungFUSE(node.MountPoint()).Path}
	for range 7 {
		paths = append(paths, node.Bind(paths[0], node.MountPoint()))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	var failures atomic.Int32

	eachAtOnce(paths, func(path string) {
		if mountutil.Cleanup(ctx, path, nil) != nil {
			failures.Add(1)
		}
	})

	assert.NotEmpty(t, node.Mounts(node.Root+"/pods"))
	assert.Len(t, node.Mounts(node.Root+"/pods"), int(failures.Load()))
}

func TestADaemonThatStaysSilentLosesItsLastMountAtLast(t *testing.T) {
	const silence = 2 * time.Minute
	node := scratchnode.NewNode(t)
	fuse := node.HungFUSE(node.MountPoint())
	began := testengine.Clock.Now()

	for result := (outcome{Error: "not called yet"}); result.Error != ""; {
		require.Less(t, testengine.Clock.Since(began), silence+time.Minute, "%+v", result)
		result = request{Call: "Cleanup", Path: fuse.Path, SkipWaits: !soaking}.perform(t.Context())
	}

	assert.GreaterOrEqual(t, testengine.Clock.Since(began), silence)
	node.RequireGone(fuse.Path)
	assert.True(t, fuse.Connected(), "the open question keeps it, for a daemon that wakes up")
}

func TestTimeAloneTakesNoMountFromItsHolder(t *testing.T) {
	for name, c := range map[string]struct {
		sight sight
		grip  scratchnode.Grip
	}{
		"unseen":     {blind, scratchnode.Handle},
		"seen":       {sight{}, scratchnode.Handle},
		"in transit": {sight{}, scratchnode.InTransit},
	} {
		t.Run(name, func(t *testing.T) {
			shortenSilences(t)
			node := scratchnode.NewNode(t)
			fuse := node.HungFUSE(node.CSIStaged("bucket"))
			path := node.Bind(fuse.Path, node.MountPoint())
			holder := node.Hold(scratchnode.Here, c.grip, path)
			driver := newCaller(t, node, c.sight)

			for _, call := range []string{"Cleanup", "Unmount"} {
				result := driver.call(request{Call: call, Path: path, SkipWaits: true})

				require.True(t, result.Busy, "%+v", result)
				assert.True(t, c.sight == blind || assert.Contains(t, result.Error, "pid "+strconv.Itoa(holder.PID)))
				node.RequireMounted(1, path)
			}

			require.Empty(t, driver.call(request{Call: "CleanupMountWithForce", Path: path, ForceAfter: time.Second, SkipWaits: true}))
			node.RequireGone(path)
			assert.True(t, fuse.Connected(), "a force only detaches")
		})
	}
}

func TestABusyMountWithoutAHolderGoesAfterItsServersSilence(t *testing.T) {
	if testing.Short() {
		return // the rule depends on no fallback, and takes 10 s
	}
	node := scratchnode.NewNode(t)
	path := hungBinds(node, 1)[0]
	node.BlockStatfs(path)
	began := time.Now()

	require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))

	assert.GreaterOrEqual(t, time.Since(began), 10*time.Second)
	node.RequireGone(path)
}

func TestAServerThatAnswersWithAnErrorKeepsItsBusyMount(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]scratchnode.Server{
		"EIO": {Errno: unix.EIO}, "ENOENT": {Errno: unix.ENOENT}, "EHOSTDOWN": {Errno: unix.EHOSTDOWN}, "ENOTCONN at times": {GetattrErrno: unix.ENOTCONN},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := scratchnode.NewNode(t)
			fuse := node.HealthyFUSE(node.MountPoint())
			node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, fuse.Path)
			fuse.Become(server)

			require.ErrorIs(t, mountutil.Cleanup(t.Context(), fuse.Path, nil, mountutil.WithForce()), unix.EBUSY)
			require.ErrorIs(t, mountutil.New("").Unmount(fuse.Path), unix.EBUSY)

			node.RequireMounted(1, fuse.Path)
		})
	}
}

func TestALockOnTheDirectoryIsNoProofAndNoObstacle(t *testing.T) {
	lock := func(node *scratchnode.Node, path string) {
		dir, err := os.Open(path + "/..")
		node.Must(err)
		t.Cleanup(func() { node.Must(dir.Close()) })
		node.Must(unix.Flock(int(dir.Fd()), unix.LOCK_EX))
	}
	for _, isTheHosts := range []bool{false, true} {
		node := scratchnode.NewNode(t)
		path, source := node.MountPoint(), node.Tmpfs(node.Host, "source")
		if lock(node, path); isTheHosts {
			node.Bind(source, path)
		} else {
			node.Tmpfs(path)
		}
		fuse := node.HealthyFUSE(path, "bucket")
		// A call that waits for its answer keeps the mount busy, and no scan takes it for a holder.
		fuse.Become(scratchnode.Server{MuteStatfs: true})
		node.BlockStatfs(fuse.Path)

		require.ErrorIs(t, mountutil.Cleanup(t.Context(), path, nil), unix.EBUSY)

		node.RequireMounted(1, fuse.Path)
	}

	node := scratchnode.NewNode(t)
	path := node.MountPoint()
	lock(node, path)
	node.Disk(path)
	node.Tmpfs(node.Tmpfs(path))
	require.Empty(t, newCaller(t, node, blind).call(request{Call: "Cleanup", Path: path}))
	node.RequireGone(path)
}

func TestAHealthyDaemonsLastMountCostsItOneQuestion(t *testing.T) {
	node := scratchnode.NewNode(t)
	// A loaded machine can make an answer late, and a late answer is followed by more.
	node.Eventually("one question was enough", func() bool {
		fuse := node.HealthyFUSE(node.MountPoint())
		before := fuse.Requests()

		require.NoError(t, mountutil.Cleanup(t.Context(), fuse.Path, nil))

		return fuse.Requests() == before+1
	})
}

// Stock stops at the child. Our unmounts would not reach the held copy, and the mount point's removal would drop it.
func TestAServersMountThatIsHeldInAPrivateCopyStays(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]sight{"sees all": {}, "blind": blind} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := scratchnode.NewNode(t)
			path := node.Tmpfs(node.MountPoint())
			bucket := node.HealthyFUSE(path, "bucket").Path
			node.Propagate(unix.MS_PRIVATE, path)
			node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, bucket)

			assert.True(t, newCaller(t, node, s).call(request{Call: "Cleanup", Path: path}).Busy)

			node.RequireMounted(1, bucket)
		})
	}
}
