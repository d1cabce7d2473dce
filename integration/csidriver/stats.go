package csidriver

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// NodeGetVolumeStats measures a published volume. It takes no lock, since the
// kubelet polls it and must not thereby hold up an unmount.
func (d *Driver) NodeGetVolumeStats(ctx context.Context, req *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	if req.GetVolumePath() == "" {
		return nil, missing("volume path")
	}
	usage, err := d.usage(ctx, req.GetVolumeId(), req.GetVolumePath())
	if err != nil {
		return nil, rpcError(err)
	}
	return &csi.NodeGetVolumeStatsResponse{Usage: usage}, nil
}

func (d *Driver) usage(ctx context.Context, id, path string) ([]*csi.VolumeUsage, error) {
	image, err := d.image(id)
	if err != nil {
		return nil, err
	}
	device, err := d.device(image)
	if err != nil {
		return nil, err
	}
	mounted := false
	if device != "" && filepath.IsAbs(path) {
		// Without this, each poll of a hung mount would leave one more thread blocked in statfs.
		if mounted, err = isMounted(ctx, device, path); err != nil {
			return nil, err
		}
	}
	if !mounted {
		return nil, status.Errorf(codes.NotFound, "volume %q is not mounted on %s", id, path)
	}

	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return fileSystemUsage(path)
	}
	if info, err = os.Stat(image); err != nil {
		return nil, err
	}
	return []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: info.Size()}}, nil
}

func fileSystemUsage(path string) ([]*csi.VolumeUsage, error) {
	var s unix.Statfs_t
	if err := unix.Statfs(path, &s); err != nil {
		return nil, fmt.Errorf("statfs %s: %w", path, err)
	}
	bytes := func(blocks uint64) int64 { return int64(blocks * uint64(s.Frsize)) }
	return []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: bytes(s.Blocks), Used: bytes(s.Blocks - s.Bfree), Available: bytes(s.Bavail)},
		{Unit: csi.VolumeUsage_INODES, Total: int64(s.Files), Used: int64(s.Files - s.Ffree), Available: int64(s.Ffree)},
	}, nil
}
