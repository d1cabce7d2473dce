package unsticktest

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	csipb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/kubernetes/pkg/volume/csi"
)

// driver is a CSI node service whose volumes are directories. Like most, it looks at a path before it unmounts.
type driver struct {
	csipb.UnimplementedNodeServer
	name, storage string

	noStaging, leavesMounts, leavesTargets, refusesPublish, refusesRelease atomic.Bool
	// refusals counts the releases that were refused.
	refusals atomic.Int32

	mu    sync.Mutex
	calls []string
}

func (d *driver) record(call string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.calls = append(d.calls, call)
}

// releases returns the unpublish and unstage calls that were not refused, without repeats.
func (d *driver) releases() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Compact(slices.Clone(d.calls))
}

func (d *driver) NodeGetInfo(context.Context, *csipb.NodeGetInfoRequest) (*csipb.NodeGetInfoResponse, error) {
	return &csipb.NodeGetInfoResponse{NodeId: nodeName}, nil
}

func (d *driver) NodeGetCapabilities(context.Context, *csipb.NodeGetCapabilitiesRequest) (*csipb.NodeGetCapabilitiesResponse, error) {
	if d.noStaging.Load() {
		return &csipb.NodeGetCapabilitiesResponse{}, nil
	}
	staging := &csipb.NodeServiceCapability_RPC{Type: csipb.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}
	return &csipb.NodeGetCapabilitiesResponse{
		Capabilities: []*csipb.NodeServiceCapability{{Type: &csipb.NodeServiceCapability_Rpc{Rpc: staging}}},
	}, nil
}

func (d *driver) NodeStageVolume(_ context.Context, r *csipb.NodeStageVolumeRequest) (*csipb.NodeStageVolumeResponse, error) {
	if r.VolumeCapability.GetBlock() != nil {
		return &csipb.NodeStageVolumeResponse{}, nil
	}
	return &csipb.NodeStageVolumeResponse{}, bindOnce(filepath.Join(d.storage, r.VolumeId), r.StagingTargetPath)
}

func (d *driver) NodePublishVolume(_ context.Context, r *csipb.NodePublishVolumeRequest) (*csipb.NodePublishVolumeResponse, error) {
	if d.refusesPublish.Load() {
		d.record("refused publish")
		return nil, status.Error(codes.InvalidArgument, "refused")
	}
	source := r.StagingTargetPath
	if device := r.VolumeContext["device"]; device != "" {
		source = device
	} else if source == "" {
		source = filepath.Join(d.storage, r.VolumeId)
	}
	return &csipb.NodePublishVolumeResponse{}, bindOnce(source, r.TargetPath)
}

func (d *driver) NodeUnpublishVolume(_ context.Context, r *csipb.NodeUnpublishVolumeRequest) (*csipb.NodeUnpublishVolumeResponse, error) {
	err := d.release("unpublish "+r.VolumeId, r.TargetPath)
	if err == nil && !d.leavesTargets.Load() {
		_ = os.Remove(r.TargetPath) // the kubelet removes what is left
	}
	return &csipb.NodeUnpublishVolumeResponse{}, err
}

func (d *driver) NodeUnstageVolume(_ context.Context, r *csipb.NodeUnstageVolumeRequest) (*csipb.NodeUnstageVolumeResponse, error) {
	return &csipb.NodeUnstageVolumeResponse{}, d.release("unstage "+r.VolumeId, r.StagingTargetPath)
}

func (d *driver) release(call, path string) error {
	if d.refusesRelease.Load() {
		d.refusals.Add(1)
		return status.Error(codes.Unavailable, "refused")
	}
	if _, err := os.Stat(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	d.record(call)
	if d.leavesMounts.Load() || !slices.Contains(mountsUnder(path), path) {
		return nil
	}
	return unix.Unmount(path, 0)
}

func bindOnce(source, target string) error {
	if slices.Contains(mountsUnder(target), target) {
		return nil
	}
	info, err := os.Stat(source)
	if err == nil && info.IsDir() {
		err = os.MkdirAll(target, 0o750)
	} else if err == nil {
		err = os.WriteFile(target, nil, 0o600)
	}
	if err != nil {
		return err
	}
	return unix.Mount(source, target, "", unix.MS_BIND, "")
}

func (n *node) serveDriver() {
	listener, err := net.Listen("unix", n.socket())
	require.NoError(n, err)
	server := grpc.NewServer()
	csipb.RegisterNodeServer(server, n.driver)
	go func() { _ = server.Serve(listener) }() // returns when it is stopped
	n.Cleanup(server.Stop)
}

func (n *node) socket() string { return filepath.Join(n.base, "csi.sock") }

// The handler's methods took a context later than 1.34.
type (
	registrar interface {
		RegisterPlugin(context.Context, string, string, []string, *time.Duration) error
		DeRegisterPlugin(context.Context, string, string)
	}
	oldRegistrar interface {
		RegisterPlugin(string, string, []string, *time.Duration) error
		DeRegisterPlugin(string, string)
	}
)

func (n *node) registerDriver() {
	switch handler := any(csi.PluginHandler).(type) {
	case registrar:
		require.NoError(n, handler.RegisterPlugin(context.Background(), n.driver.name, n.socket(), []string{"1.0.0"}, nil))
		n.deregisterDriver = func() { handler.DeRegisterPlugin(context.Background(), n.driver.name, n.socket()) }
	case oldRegistrar:
		require.NoError(n, handler.RegisterPlugin(n.driver.name, n.socket(), []string{"1.0.0"}, nil))
		n.deregisterDriver = func() { handler.DeRegisterPlugin(n.driver.name, n.socket()) }
	default:
		n.Fatal("the CSI registration handler has changed")
	}
}
