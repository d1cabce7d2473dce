package mountutil_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

func TestTheLastMountWaitsForADaemonThatIsBehind(t *testing.T) {
	t.Run("it answers all but statfs", func(t *testing.T) {
		node := scratchnode.NewNode(t)
		fuse := node.ServedFUSE(scratchnode.Server{MuteStatfs: true}, node.MountPoint())

		require.ErrorIs(t, mountutil.Cleanup(within(t, 500*time.Millisecond), fuse.Path, nil), mountutil.ErrPending)

		node.RequireMounted(1, fuse.Path)
		fuse.Kill()
		cleanUp(t, node, fuse.Path, nil)
	})
	t.Run("its stall has just ended", func(t *testing.T) {
		node := scratchnode.NewNode(t)
		resumes := time.Now().Add(500 * time.Millisecond)
		fuse := node.ServedFUSE(scratchnode.Server{StallUntil: resumes}, node.MountPoint())

		cleanUp(t, node, fuse.Path, nil)

		require.Greater(t, time.Since(resumes), time.Second)
	})
	t.Run("its statfs takes longer than a call may", func(t *testing.T) {
		node := scratchnode.NewNode(t)
		fuse := node.ServedFUSE(scratchnode.Server{StatfsDelay: 1200 * time.Millisecond}, node.MountPoint())
		require.ErrorIs(t, mountutil.Cleanup(within(t, 500*time.Millisecond), fuse.Path, nil), mountutil.ErrPending)
		time.Sleep(time.Second)

		require.NoError(t, mountutil.Cleanup(within(t, time.Second), fuse.Path, nil))
	})
}

func TestAStatsThatGetsNoAnswerKeepsNoMountBusy(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.ServedFUSE(scratchnode.Server{MuteStatfs: true}, node.MountPoint()).Path
	_, err := mountutil.Stats(within(t, 500*time.Millisecond), path)
	require.NoError(t, err)

	require.NoError(t, unix.Unmount(path, 0))
}
