package mountutil_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

func stats(t *testing.T, path string) mountutil.Usage {
	t.Helper()
	usage, err := mountutil.Stats(t.Context(), path)
	require.NoError(t, err)
	return usage
}

func TestStatsMeasuresAVolume(t *testing.T) {
	node := scratchnode.NewNode(t)
	staged := node.Mount("tmpfs", "tmpfs", 0, "size=4m,nr_inodes=10", node.CSIStaged("pv"))
	node.Write(string(make([]byte, 1<<20)), staged, "file")

	assert.Equal(t, mountutil.Usage{
		TotalBytes: 4 << 20, AvailableBytes: 3 << 20, UsedBytes: 1 << 20, TotalInodes: 10, FreeInodes: 8, UsedInodes: 2, Health: mountutil.Healthy,
	}, stats(t, node.Bind(staged, node.MountPoint())))
}

func TestStatsMeasuresABlockVolume(t *testing.T) {
	node := scratchnode.NewNode(t)
	assert.Equal(t, mountutil.Usage{TotalBytes: 3 << 20, Health: mountutil.Healthy}, stats(t, node.BindFile(node.Device(3), node.Pod(), "device")))

	gone := stats(t, node.BindFile(node.Device(0), node.Pod(), "device"))
	assert.Equal(t, mountutil.Dead, gone.Health)
	assert.Contains(t, gone.Cause, "is gone")
}

func TestStatsGivesTheCauseOfADeadVolume(t *testing.T) {
	for name, kill := range deaths {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			path := node.MountPoint()
			kill(node, path)

			usage := stats(t, path)

			assert.Equal(t, mountutil.Usage{Health: mountutil.Dead, Cause: usage.Cause}, usage)
			assert.Regexp(t, "is dead: (transport endpoint|stale file handle|input/output error)", usage.Cause)
		})
	}
}

func TestStatsTellsHungFromSlow(t *testing.T) {
	t.Parallel()
	node := scratchnode.NewNode(t)
	usage, err := mountutil.Stats(within(t, time.Second), node.ServedFUSE(scratchnode.Server{Mute: true}, node.MountPoint()).Path)
	require.NoError(t, err)
	assert.Equal(t, mountutil.Hung, usage.Health)
	assert.Contains(t, usage.Cause, "is hung: no answer")

	assert.Equal(t, mountutil.Usage{Health: mountutil.Healthy}, stats(t, node.SlowFUSE(1200*time.Millisecond, node.MountPoint()).Path))
}

func TestStatsFindsAVolumeThatHasGoneReadOnly(t *testing.T) {
	node := scratchnode.NewNode(t)
	staged := node.CSIStaged("pv")
	node.Disk(staged)
	writable, readOnly := node.Bind(staged, node.MountPoint()), node.MountPoint()
	require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(staged, readOnly, "ro")))
	require.Empty(t, stats(t, writable).Cause)

	node.FailToReadOnly(staged)

	require.ErrorIs(t, os.WriteFile(filepath.Join(writable, "file"), nil, 0o600), unix.EROFS)
	usage := stats(t, writable)
	assert.Contains(t, usage.Cause, "has gone read-only")
	assert.Positive(t, usage.TotalBytes)
	assert.Empty(t, stats(t, readOnly).Cause)

	// Before Linux 6.15 a failed ext4 looks like this.
	memory := node.Tmpfs(node.CSIStaged("memory"))
	writable = node.Bind(memory, node.MountPoint())
	node.Must(unix.Mount("", memory, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	assert.Contains(t, stats(t, writable).Cause, "has gone read-only")
}

func TestStatsFindsNothingWrongWithWhatItCannotAsk(t *testing.T) {
	node := scratchnode.NewNode(t)
	assert.Equal(t, mountutil.Usage{Health: mountutil.Unknown}, stats(t, node.ForeignFUSE(node.MountPoint()).Path))
	declining := node.ServedFUSE(scratchnode.Server{StatfsErrno: unix.EOPNOTSUPP}, node.MountPoint())
	assert.Equal(t, mountutil.Usage{Health: mountutil.Healthy}, stats(t, declining.Path))
}

func TestStatsDoesNotMeasureTheDiskBeneathABarePath(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.MountPoint()
	assert.Equal(t, mountutil.Usage{Health: mountutil.NotMounted, Cause: "nothing is mounted at " + path}, stats(t, path))

	_, err := mountutil.Stats(t.Context(), path+"/missing")
	assert.True(t, os.IsNotExist(err), "%v", err)
}

func TestAbortFreesWhoeverIsBlockedAndUnmountsNothing(t *testing.T) {
	node := scratchnode.NewNode(t)
	fuse, neighbour := node.HungFUSE(node.CSIStaged("pv")), node.HungFUSE(node.MountPoint())
	path := node.Bind(fuse.Path, node.MountPoint())
	blocked := make(chan error)
	go func() { blocked <- unix.Statfs(fuse.Path, new(unix.Statfs_t)) }()
	before := node.Mounts(node.Base)

	for range 2 {
		require.NoError(t, mountutil.Abort(t.Context(), path))
	}

	assert.Error(t, <-blocked)
	assert.False(t, fuse.Connected())
	assert.True(t, neighbour.Connected())
	assert.Equal(t, before, node.Mounts(node.Base))
}

func TestAbortCutsOnlyAServersMountPoint(t *testing.T) {
	node := scratchnode.NewNode(t)
	fuse, disk := node.HealthyFUSE(node.MountPoint()), node.MountPoint()
	node.Disk(disk)
	node.Fill(disk, "db")

	assert.ErrorIs(t, mountutil.Abort(t.Context(), disk), errors.ErrUnsupported)
	assert.ErrorContains(t, mountutil.Abort(t.Context(), fuse.Path+"/dir"), "not mounted")
	assert.ErrorIs(t, mountutil.Abort(t.Context(), fuse.Path+"/missing"), os.ErrNotExist)

	assert.True(t, fuse.Connected())
	node.RequireIntact(disk)
}

func TestStatsAndAbortRefuseBadInput(t *testing.T) {
	node := scratchnode.NewNode(t)
	fuse := node.HealthyFUSE(node.MountPoint())
	t.Chdir(filepath.Dir(fuse.Path))
	for want, c := range map[string]struct {
		ctx  context.Context
		path string
	}{"empty": {t.Context(), ""}, "not absolute": {t.Context(), "mount"}, "deadline exceeded": {within(t, 0), fuse.Path}} {
		_, err := mountutil.Stats(c.ctx, c.path)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, mountutil.Abort(c.ctx, c.path), want)
	}
	assert.True(t, fuse.Connected())
}

// recoverInContainer finds the mount on args[0] hung, cuts it, and mounts a tmpfs in its place.
func recoverInContainer(args []string, ready func()) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if usage, err := mountutil.Stats(ctx, args[0]); usage.Health != mountutil.Hung {
		return fmt.Errorf("not hung: %v, %w", usage, err)
	}
	defer ready()
	return errors.Join(
		mountutil.Abort(context.Background(), args[0]),
		mountutil.EnsureMounted(context.Background(), nil, mountutil.Spec{Source: "new", Target: args[0], FSType: "tmpfs"}),
	)
}

func init() { scratchnode.Register("recover", recoverInContainer) }

func TestADriverWithoutHostPIDRecoversAHungVolume(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.HungFUSE(node.MountPoint()).Path
	node.Hold(scratchnode.Here, scratchnode.Handle, path)

	require.NoError(t, node.StartContainer("recover", path).Wait())

	require.Len(t, node.Mounts(path), 1)
	assert.Equal(t, "new", node.Mounts(path)[0].Source)
}

func TestStatsMeasuresNoServerThatLeavesOnlyStatfsUnanswered(t *testing.T) {
	t.Parallel()
	node := scratchnode.NewNode(t)

	usage, err := mountutil.Stats(within(t, time.Second), node.ServedFUSE(scratchnode.Server{MuteStatfs: true}, node.MountPoint()).Path)

	require.NoError(t, err)
	assert.Equal(t, mountutil.Healthy, usage.Health)
	assert.Contains(t, usage.Cause, "cannot be measured")
}

func TestStatsGivesAnUnknownFigureAsZero(t *testing.T) {
	const unknown, block = math.MaxUint64, 4096
	node := scratchnode.NewNode(t)
	for figures, want := range map[[5]uint64]mountutil.Usage{
		{10, 4, 3, 500, unknown}:          {TotalBytes: 10 * block, UsedBytes: 6 * block, AvailableBytes: 3 * block, TotalInodes: 500},
		{10, unknown, unknown, 500, 100}:  {TotalBytes: 10 * block, TotalInodes: 500, FreeInodes: 100, UsedInodes: 400},
		{unknown, 4, 3, unknown, unknown}: {AvailableBytes: 3 * block},
		{1 << 62, 1 << 62, 1 << 62, 0, 0}: {TotalBytes: math.MaxInt64, AvailableBytes: math.MaxInt64},
	} {
		want.Health = mountutil.Healthy
		assert.Equal(t, want, stats(t, node.ServedFUSE(scratchnode.Server{Figures: figures}, node.MountPoint()).Path))
	}
}

func TestStatsTellsFailingFromDead(t *testing.T) {
	node := scratchnode.NewNode(t)

	usage := stats(t, node.ErringFUSE(unix.EIO, node.MountPoint()).Path)

	assert.Equal(t, mountutil.Dead, usage.Health)
	assert.Contains(t, usage.Cause, "input/output error; it still answers")
}
