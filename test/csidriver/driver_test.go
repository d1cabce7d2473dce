package csidriver_test

import (
	"fmt"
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

// These tests cover what csi-sanity does not: the data, and a node that is not healthy.

func TestFilesOutliveTheirMounts(t *testing.T) {
	v := newNode(t, mountutil.New("")).fileSystem("db").up()
	file := filepath.Join(v.target, "rows")
	require.NoError(t, os.WriteFile(file, []byte("precious"), 0o600))
	v.down()
	require.NoDirExists(t, v.target)

	require.NoError(t, v.stage())
	require.NoError(t, v.publish(true))
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Equal(t, "precious", string(data))
	require.ErrorIs(t, os.Remove(file), unix.EROFS)
	require.NoError(t, v.publish(true))
	requireCode(t, codes.AlreadyExists, v.publish(false))
	v.down()
}

func TestBlockVolumeIsTheImage(t *testing.T) {
	n := newNode(t, mountutil.New(""))
	v := n.block("raw").up()
	require.NoError(t, os.WriteFile(v.target, []byte("precious"), 0))
	usage, err := v.stats()
	require.NoError(t, err)
	require.EqualValues(t, volumeSize, usage[0].GetTotal())
	requireCode(t, codes.InvalidArgument, v.publish(true))
	v.down()

	image, err := os.ReadFile(filepath.Join(n.images, v.id))
	require.NoError(t, err)
	require.Equal(t, "precious", string(image[:8]))
	require.NoFileExists(t, v.target)
}

func TestRepeatedCallsStackNothing(t *testing.T) {
	n := newNode(t, mountutil.New(""))
	files, raw := n.fileSystem("db").up().up(), n.block("raw").up().up()
	require.Len(t, n.Mounts(n.dir), 3)
	require.Len(t, n.Loops(), 2)
	for range 2 {
		files.down()
		raw.down()
	}
}

func TestPublishNeverBindsABareDirectory(t *testing.T) {
	v := newNode(t, mountutil.New("")).fileSystem("db")
	requireCode(t, codes.FailedPrecondition, v.publish(false))
	require.NoError(t, v.stage())
	require.NoError(t, unix.Unmount(v.staging, 0))

	requireCode(t, codes.FailedPrecondition, v.publish(false))
	require.NoDirExists(t, v.target)
	v.up().down()
}

func TestStageRefusesAnotherVolumesPath(t *testing.T) {
	n := newNode(t, mountutil.New(""))
	first, second := n.fileSystem("first").up(), n.fileSystem("second")
	own := second.staging
	second.staging = first.staging
	requireCode(t, codes.AlreadyExists, second.stage())
	require.Len(t, n.Mounts(first.staging), 1)

	second.staging = own
	first.down()
	second.down()
}

func TestUnpublishGetsPastAHungMount(t *testing.T) {
	n := newNode(t, mountutil.New(""))
	v := n.fileSystem("db").up()
	n.Propagate(unix.MS_PRIVATE, v.target)
	n.HungFUSE(v.target)

	v.requireCondition(csi.VolumeHealthErrorType_INACCESSIBLE, "is hung")
	require.NoError(t, v.unpublish())
	n.RequireGone(v.target)
	require.Len(t, n.Mounts(v.staging), 1)
	require.NoError(t, v.unstage())
}

func TestUnpublishNamesTheHolder(t *testing.T) {
	n := newNode(t, mountutil.New(""))
	v := n.fileSystem("db").up()
	holder := n.Hold(scratchnode.Here, scratchnode.WorkingDirectory, v.target)

	err := v.unpublish()
	requireCode(t, codes.FailedPrecondition, err)
	require.ErrorContains(t, err, fmt.Sprint("pid ", holder.PID))
	require.Len(t, n.Mounts(v.target), 1)

	holder.Stop()
	v.down()
}

func TestUnstageKeepsADeviceThatIsMountedElsewhere(t *testing.T) {
	n := newNode(t, mountutil.New(""))
	v := n.fileSystem("db").up()

	requireCode(t, codes.FailedPrecondition, v.unstage())
	require.Len(t, n.Loops(), 1)
	require.DirExists(t, v.staging, "the kubelet would not call again")
	_, err := n.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: v.id})
	requireCode(t, codes.FailedPrecondition, err)
	v.down()
}

func TestAnIDIsNoPath(t *testing.T) {
	n := newNode(t, mountutil.New(""))
	outside := n.Write("precious", n.Host, "outside")
	v := n.block("raw")
	v.id = "../outside"

	requireCode(t, codes.NotFound, v.stage())
	_, err := n.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: v.id})
	require.NoError(t, err)
	require.FileExists(t, outside)
}
