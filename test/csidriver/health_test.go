package csidriver_test

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/test/csidriver"
)

const healthy = csi.VolumeHealthErrorType_UNKNOWN_VOLUME_HEALTH_TYPE

// requireCondition asks as kubelets before and after CSI 1.13 do.
func (v *volume) requireCondition(want csi.VolumeHealthErrorType, message string) {
	t := v.n.t
	t.Helper()
	soon := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		t.Cleanup(cancel)
		return ctx
	}
	stats, err := v.n.NodeGetVolumeStats(soon(), &csi.NodeGetVolumeStatsRequest{VolumeId: v.id, VolumePath: v.target})
	require.NoError(t, err)
	// In CSI 1.12 the condition is field 2, and holds "abnormal" as field 1 and the message as field 2.
	const bytesOfField2, numberOfField1 = 0x12, 0x08
	unknown := stats.ProtoReflect().GetUnknown()
	require.EqualValues(t, bytesOfField2, unknown[0])
	condition, _ := protowire.ConsumeBytes(unknown[1:])
	require.Equal(t, []byte{numberOfField1, byte(protowire.EncodeBool(want != healthy)), bytesOfField2}, condition[:3])
	text, _ := protowire.ConsumeString(condition[3:])
	require.Contains(t, text, message)

	health, err := v.n.NodeGetVolumeHealth(soon(), &csi.NodeGetVolumeHealthRequest{VolumeId: v.id, VolumePublishPath: v.target, StagingTargetPath: v.staging})
	require.NoError(t, err)
	entries := health.GetVolumeHealth().GetHealthStatuses()
	if want == healthy {
		require.Empty(t, entries)
		return
	}
	require.Len(t, entries, 1)
	require.Equal(t, want, entries[0].GetStatus())
	require.Contains(t, entries[0].GetMessage(), message)
}

func TestAFailingDiskIsReportedAndComesBack(t *testing.T) {
	n := newNode(t, mountutil.New(""))
	raw := n.block("raw").up()
	raw.requireCondition(healthy, "no fault")
	raw.down()
	v := n.fileSystem("db").up()
	n.Fill(v.target, "rows")
	n.Run("sync", "--file-system", v.target)
	v.requireCondition(healthy, "no fault")

	n.ShutDownDisk(v.staging)
	v.requireCondition(csi.VolumeHealthErrorType_INACCESSIBLE, "is dead")

	// The pod's replacement gets a working mount.
	require.NoError(t, v.unpublish())
	require.NoError(t, v.publish(false))
	n.RequireIntact(v.target)
	v.requireCondition(healthy, "no fault")

	n.FailToReadOnly(v.staging)
	v.requireCondition(csi.VolumeHealthErrorType_DEGRADED, "has gone read-only")
	v.down()
}

func TestStageNeverFormatsADamagedVolume(t *testing.T) {
	n := newNode(t, mountutil.New(""))
	v := n.fileSystem("db")
	v.up().down()
	image := filepath.Join(n.images, v.id)
	n.Run("dd", "if=/dev/zero", "of="+image, "bs=2048", "count=1", "conv=notrunc")
	before := n.Run("cksum", image)

	err := v.stage()

	requireCode(t, codes.FailedPrecondition, err)
	require.ErrorContains(t, err, "e2fsck")
	require.NoError(t, v.unstage())
	require.Equal(t, before, n.Run("cksum", image))
}

func TestAHungMountIsAbortedOnlyOnRequest(t *testing.T) {
	for name, abort := range map[string]bool{"asked": true, "not asked": false} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, mountutil.New(""), func(c *csidriver.Config) { c.AbortHung = abort })
			v := n.fileSystem("db").up()
			require.NoError(t, unix.Unmount(v.target, 0))
			fuse := n.HungFUSE(v.target)
			holder := n.Hold(scratchnode.Here, scratchnode.Handle, v.target)
			ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
			defer cancel()

			_, err := n.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: v.id, TargetPath: v.target})

			require.Equal(t, abort, err == nil, "%v", err)
			require.Equal(t, abort, !fuse.Connected())
			holder.Stop()
			v.down()
		})
	}
}

func TestANewVolumeGetsItsMode(t *testing.T) {
	n := newNode(t, mountutil.New(""))
	v := n.fileSystem("db")
	create := func(mode string) error {
		_, err := n.CreateVolume(t.Context(), &csi.CreateVolumeRequest{
			Name: "db", VolumeCapabilities: []*csi.VolumeCapability{v.capability}, Parameters: map[string]string{"mode": mode},
		})
		return err
	}
	requireCode(t, codes.InvalidArgument, create("rwx"))

	require.NoError(t, create("0777"))
	require.Empty(t, n.Mounts(n.images))
	require.Empty(t, n.Loops())
	v.up()
	require.NoError(t, create("0777"))

	info, err := os.Stat(v.target)
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o777), info.Mode().Perm())
	v.down()
}
