package health_test

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestMain(m *testing.M) { scratchnode.Main(m) }

const patient = time.Minute

func probe(t *testing.T, path string, limit time.Duration) health.Result {
	t.Helper()
	m, err := engine.Default().Mounts.Of(unix.AT_FDCWD, path)
	assert.NoError(t, err)
	return engine.Default().Health.ProbePath(t.Context(), path, m, limit)
}

func TestAServerIsJudgedByWhetherItServes(t *testing.T) {
	for name, c := range map[string]struct {
		server scratchnode.Server
		want   report.Health
	}{
		"answers":                      {scratchnode.Server{}, report.Healthy},
		"has no statfs":                {scratchnode.Server{StatfsErrno: unix.ENOSYS}, report.Healthy},
		"declines statfs":              {scratchnode.Server{StatfsErrno: unix.EOPNOTSUPP}, report.Healthy},
		"fails only statfs":            {scratchnode.Server{StatfsErrno: unix.EIO}, report.Healthy},
		"says not connected to statfs": {scratchnode.Server{StatfsErrno: unix.ENOTCONN}, report.Healthy},
		"fails everything":             {scratchnode.Server{Errno: unix.EIO}, report.Dead},
		"is stale":                     {scratchnode.Server{Errno: unix.ESTALE}, report.Dead},
		"asks for another try":         {scratchnode.Server{Errno: unix.EAGAIN}, report.Unknown},
		"belongs to other user":        {scratchnode.Server{UID: 1000}, report.Unknown},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			assert.Equal(t, c.want, probe(t, node.ServedFUSE(c.server, node.MountPoint()).Path, patient).Health)
		})
	}
}

func TestADiskThatHasShutDownIsDead(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.MountPoint()
	node.Disk(path)
	require.Equal(t, report.Healthy, probe(t, path, patient).Health)

	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	const shutDown, withoutFlush = 0x8004587d, 2
	require.NoError(t, unix.IoctlSetPointerInt(fd, shutDown, withoutFlush))
	require.NoError(t, unix.Close(fd))

	result := probe(t, path, patient)
	assert.Equal(t, report.Dead, result.Health)
	assert.ErrorIs(t, result.Cause, unix.EIO)
}

func TestSilenceIsCountedAcrossCallsAndBinds(t *testing.T) {
	node := scratchnode.NewNode(t)
	staged := node.HungFUSE(node.MountPoint()).Path
	bind := node.Bind(staged, node.MountPoint())
	require.Equal(t, report.Hung, probe(t, staged, 200*time.Millisecond).Health)

	result := probe(t, bind, time.Millisecond)

	assert.Equal(t, report.Hung, result.Health)
	assert.GreaterOrEqual(t, result.Silent, 200*time.Millisecond)
}

func TestASlowServersAnswerReachesALaterCall(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.SlowFUSE(500*time.Millisecond, node.MountPoint()).Path
	require.Equal(t, report.Hung, probe(t, path, time.Millisecond).Health)

	assert.Equal(t, report.Healthy, probe(t, path, patient).Health)
}

func TestOneKindOfQuestionThatHangsIsNoSilence(t *testing.T) {
	for name, server := range map[string]scratchnode.Server{"statfs": {MuteStatfs: true}, "getattr": {MuteGetattr: true}} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			path := node.ServedFUSE(server, node.MountPoint()).Path

			for range 2 {
				result := probe(t, path, patient)

				assert.Equal(t, report.Healthy, result.Health)
				assert.Zero(t, result.Silent)
			}
		})
	}
}

func TestOnlyWhatCannotBeRevivedIsDead(t *testing.T) {
	for name, c := range map[string]struct {
		mount func(node *scratchnode.Node, path string)
		dead  bool
	}{
		"no server":           {func(node *scratchnode.Node, path string) { node.DeadFUSE(path) }, true},
		"an I/O error":        {func(node *scratchnode.Node, path string) { node.ErringFUSE(unix.EIO, path) }, false},
		"a missing bucket":    {func(node *scratchnode.Node, path string) { node.ErringFUSE(unix.ENOENT, path) }, false},
		"a host that is down": {func(node *scratchnode.Node, path string) { node.ErringFUSE(unix.EHOSTDOWN, path) }, false},
		"a backend that is absent": {func(node *scratchnode.Node, path string) {
			node.ServedFUSE(scratchnode.Server{GetattrErrno: unix.ENOTCONN}, path)
		}, false},
		"XFS that has shut down": {func(node *scratchnode.Node, path string) { node.XFSDisk(path); node.ShutDownDisk(path) }, true},
		"a deleted directory": {func(node *scratchnode.Node, path string) {
			source := node.HostDir()
			node.Bind(source, path)
			node.Must(unix.Rmdir(source))
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			path := node.MountPoint()
			c.mount(node, path)

			result := probe(t, path, patient)

			assert.Equal(t, c.dead, result.IsDead(), "%+v", result)
			assert.Equal(t, !c.dead, result.IsFailing(), "%+v", result)
		})
	}
}

func TestTheBindsOfAHungServerBlockThreeThreadsBetweenThem(t *testing.T) {
	node := scratchnode.NewNode(t)
	fuse := node.HealthyFUSE(node.MountPoint())
	var binds []string
	for i := range 50 {
		binds = append(binds, node.Bind(fuse.Path+"/dir"+strconv.Itoa(i), node.MountPoint()))
	}
	fuse.Become(scratchnode.Server{Mute: true})
	before := runtime.NumGoroutine()

	var probes sync.WaitGroup
	for _, bind := range binds {
		probes.Add(1)
		go func() {
			defer probes.Done()
			assert.Equal(t, report.Hung, probe(t, bind, time.Second).Health)
		}()
	}
	probes.Wait()

	node.Eventually("two questions of one kind and one of the other are left", func() bool { return runtime.NumGoroutine() <= before+3 })
}

func TestOneHungDirectoryDoesNotSilenceItsServer(t *testing.T) {
	node := scratchnode.NewNode(t)
	fuse := node.HealthyFUSE(node.MountPoint())
	stuck := node.Bind(fuse.Path+"/dir", node.MountPoint())
	fuse.Become(scratchnode.Server{Mute: true})
	require.Equal(t, report.Hung, probe(t, stuck, time.Second).Health)
	fuse.Become(scratchnode.Server{})

	require.Equal(t, report.Healthy, probe(t, fuse.Path, patient).Health)

	result := probe(t, stuck, time.Millisecond)
	assert.Less(t, result.Silent, result.Unanswered-time.Second/2)
}

func TestAnOpenQuestionDoesNotKeepItsMountBusy(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.HungFUSE(node.MountPoint()).Path
	require.Equal(t, report.Hung, probe(t, path, 100*time.Millisecond).Health)

	node.Eventually("the mount can be unmounted", func() bool { return unix.Unmount(path, 0) == nil })
}

func TestAPathThatLostItsMountSaysNothingOfTheServer(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.Bind(node.HealthyFUSE(node.MountPoint()).Path, node.MountPoint())
	m, err := engine.Default().Mounts.Of(unix.AT_FDCWD, path)
	require.NoError(t, err)
	require.NoError(t, unix.Unmount(path, 0))
	require.NoError(t, unix.Rmdir(path))

	assert.Equal(t, report.Unknown, engine.Default().Health.ProbePath(context.Background(), path, m, patient).Health)
}
