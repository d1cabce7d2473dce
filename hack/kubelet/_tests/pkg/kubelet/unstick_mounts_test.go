//go:build unstick

package kubelet

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/kubernetes/pkg/volume/util/unstick"
	"k8s.io/kubernetes/pkg/volume/util/unstickio"
)

func TestUnstickAContainerIsNotStartedOnAHungVolume(t *testing.T) {
	// It is not put back, since the abandoned calls read it when they end.
	unstickio.Silence = time.Second
	healthy, hung := t.TempDir(), t.TempDir()
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	require.NoError(t, unix.Mount("test", hung, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)))
	t.Cleanup(func() {
		require.NoError(t, unix.Unmount(hung, unix.MNT_DETACH))
		require.NoError(t, unix.Close(fd))
	})

	_, err = unstick.ContainerPath(&stubVolume{path: hung})
	require.ErrorIs(t, err, unstickio.ErrNoAnswer)
	_, err = findEnvFile(hung, "env")
	require.ErrorIs(t, err, unstickio.ErrNoAnswer)

	path, err := unstick.ContainerPath(&stubVolume{path: healthy + "/missing"})
	require.NoError(t, err, "the runtime makes a hostPath that is missing")
	require.Equal(t, healthy+"/missing", path)
	path, err = findEnvFile(healthy, "../env")
	require.NoError(t, err)
	require.Equal(t, healthy+"/env", path)
}
