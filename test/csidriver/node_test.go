package csidriver_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/test/csidriver"
)

func TestMain(m *testing.M) {
	// A silent daemon keeps its last mount for minutes, which the library's own tests wait out.
	engine.SetDefault(engine.New(engine.Config{LastMountSilence: time.Second}))
	scratchnode.Main(m)
}

const volumeSize = 16 << 20

// node is a running driver. When the test ends, nothing of it may be mounted or attached.
type node struct {
	*scratchnode.Node
	csi.NodeClient
	csi.ControllerClient

	t                   *testing.T
	images, socket, dir string
	// parameters are the StorageClass's, for each volume that is created.
	parameters map[string]string
}

func newNode(t *testing.T, mounter mountutil.Interface, adjust ...func(*csidriver.Config)) *node {
	t.Helper()
	scratchnode.NeedRoot(t)
	scratchnode.NeedProgram(t, "mkfs.ext4")
	n := &node{Node: scratchnode.NewNode(t), t: t}
	n.images, n.socket = n.Mkdir(n.Host, "images"), filepath.Join(n.Base, "csi.sock")
	n.dir = n.Pod()

	listener, err := csidriver.Listen(n.socket)
	require.NoError(t, err)
	config := csidriver.Config{Name: "loop.unstick.test", NodeID: "node", Images: n.images, Mounter: mounter}
	for _, change := range adjust {
		change(&config)
	}
	driver := csidriver.New(config)
	served := make(chan error, 1)
	go func() { served <- driver.Serve(t.Context(), listener) }()
	conn, err := grpc.NewClient("unix://"+n.socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	n.NodeClient, n.ControllerClient = csi.NewNodeClient(conn), csi.NewControllerClient(conn)

	t.Cleanup(func() {
		require.NoError(t, conn.Close())
		require.NoError(t, <-served)
		require.Empty(t, n.Mounts(n.dir))
		require.Empty(t, n.Loops())
	})
	return n
}

// volume makes the calls that the kubelet would.
type volume struct {
	n                   *node
	id, staging, target string
	capability          *csi.VolumeCapability
}

func (n *node) fileSystem(name string) *volume {
	return n.create(name, &csi.VolumeCapability{AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}}})
}

func (n *node) block(name string) *volume {
	return n.create(name, &csi.VolumeCapability{AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}})
}

func (n *node) create(name string, capability *csi.VolumeCapability) *volume {
	capability.AccessMode = &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER}
	created, err := n.CreateVolume(n.t.Context(), &csi.CreateVolumeRequest{
		Name: name, CapacityRange: &csi.CapacityRange{RequiredBytes: volumeSize}, VolumeCapabilities: []*csi.VolumeCapability{capability},
		Parameters: n.parameters,
	})
	require.NoError(n.t, err)
	return &volume{
		n: n, id: created.GetVolume().GetVolumeId(), capability: capability,
		staging: filepath.Join(n.dir, name+"-staging"), target: filepath.Join(n.dir, name+"-target"),
	}
}

func (v *volume) stage() error {
	v.n.Mkdir(v.staging)
	_, err := v.n.NodeStageVolume(v.n.t.Context(), &csi.NodeStageVolumeRequest{
		VolumeId: v.id, StagingTargetPath: v.staging, VolumeCapability: v.capability,
	})
	return err
}

func (v *volume) publish(readOnly bool) error {
	_, err := v.n.NodePublishVolume(v.n.t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: v.id, StagingTargetPath: v.staging, TargetPath: v.target, VolumeCapability: v.capability, Readonly: readOnly,
	})
	return err
}

func (v *volume) stats() ([]*csi.VolumeUsage, error) {
	stats, err := v.n.NodeGetVolumeStats(v.n.t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: v.id, VolumePath: v.target})
	return stats.GetUsage(), err
}

func (v *volume) unpublish() error {
	_, err := v.n.NodeUnpublishVolume(v.n.t.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: v.id, TargetPath: v.target})
	return err
}

func (v *volume) unstage() error {
	_, err := v.n.NodeUnstageVolume(v.n.t.Context(), &csi.NodeUnstageVolumeRequest{VolumeId: v.id, StagingTargetPath: v.staging})
	return err
}

func (v *volume) up() *volume {
	require.NoError(v.n.t, v.stage())
	require.NoError(v.n.t, v.publish(false))
	return v
}

func (v *volume) down() {
	require.NoError(v.n.t, v.unpublish())
	require.NoError(v.n.t, v.unstage())
}

func requireCode(t *testing.T, want codes.Code, err error) {
	t.Helper()
	require.Equal(t, want.String(), status.Code(err).String(), "the error is: %v", err)
}
