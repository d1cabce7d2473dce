package csidriver_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

func TestAFUSEVolumeComesBackAfterItsDaemonsDeath(t *testing.T) {
	scratchnode.NeedProgram(t, "bindfs")
	n := newNode(t, mountutil.New(""))
	n.parameters = map[string]string{"fuse": "bindfs"}
	v := n.fileSystem("db").up().up()
	require.Len(t, n.Mounts(n.dir), 2)
	require.Contains(t, n.Mounts(v.target)[0].Type, "fuse")
	file := n.Write("precious", v.target, "rows")
	_, err := n.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: v.id})
	requireCode(t, codes.FailedPrecondition, err)

	require.NoError(t, mountutil.Abort(t.Context(), v.staging))
	v.requireCondition(csi.VolumeHealthErrorType_INACCESSIBLE, "is dead")
	require.NoError(t, v.publish(false))

	data, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Equal(t, "precious", string(data))
	require.Len(t, n.Mounts(n.dir), 2)
	v.down()
}

func TestOnlyAFUSEVolumeNeedsTheDaemon(t *testing.T) {
	n := newNode(t, mountutil.New(""))
	raw := n.block("raw")
	n.parameters = map[string]string{"fuse": "bindfs"}
	served := n.fileSystem("db")
	t.Setenv("PATH", filepath.Join(n.Base, "nothing"))

	require.ErrorContains(t, served.stage(), "start bindfs")
	raw.up().down()
}

func TestADiskThatHasGoneReadOnlyIsPublishedOnlyForReading(t *testing.T) {
	n := newNode(t, mountutil.New(""))
	v := n.fileSystem("db")
	require.NoError(t, v.stage())
	n.FailToReadOnly(v.staging)

	requireCode(t, codes.FailedPrecondition, v.publish(false))
	require.NoError(t, v.publish(true))

	require.ErrorIs(t, unix.Mkdir(filepath.Join(v.target, "new"), 0o700), unix.EROFS)
	v.down()
}
