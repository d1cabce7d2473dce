package csidriver

import (
	"context"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/unstick/unstick/mountutil"
)

// NodeGetVolumeStats measures a published volume. It takes no lock, since the
// kubelet polls it and must not thereby hold up an unmount.
func (d *Driver) NodeGetVolumeStats(ctx context.Context, req *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	path := req.GetVolumePath()
	if path == "" {
		return nil, missing("volume path")
	}
	if _, err := d.image(req.GetVolumeId()); err != nil {
		return nil, rpcError(err)
	}
	usage, err := mountutil.Stats(ctx, path)
	if usage.Health == mountutil.NotMounted || !filepath.IsAbs(path) {
		return nil, status.Errorf(codes.NotFound, "volume %q is not mounted on %s", req.GetVolumeId(), path)
	}
	if err != nil {
		return nil, rpcError(err)
	}
	response := &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: usage.TotalBytes, Used: usage.UsedBytes, Available: usage.AvailableBytes},
		{Unit: csi.VolumeUsage_INODES, Total: usage.TotalInodes, Used: usage.UsedInodes, Available: usage.FreeInodes},
	}}
	setVolumeCondition(response, usage.Cause != "", usage.Cause)
	return response, nil
}

// NodeGetVolumeHealth is what took the place of VolumeCondition in CSI 1.13.
func (d *Driver) NodeGetVolumeHealth(ctx context.Context, req *csi.NodeGetVolumeHealthRequest) (*csi.NodeGetVolumeHealthResponse, error) {
	if _, err := d.image(req.GetVolumeId()); err != nil {
		return nil, rpcError(err)
	}
	health := &csi.VolumeHealth{VolumeId: req.GetVolumeId()}
	for _, path := range []string{req.GetVolumePublishPath(), req.GetStagingTargetPath()} {
		if path == "" {
			continue
		}
		if err := checkPath("path", path); err != nil {
			return nil, err
		}
		usage, err := mountutil.Stats(ctx, path)
		// The kubelet also asks about a path before it is mounted, and a block volume's staging path never is.
		if usage.Health == mountutil.NotMounted {
			continue
		}
		if err != nil {
			return nil, rpcError(err)
		}
		if usage.Cause != "" {
			health.HealthStatuses = append(health.HealthStatuses, healthEntry(usage))
			break
		}
	}
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: health}, nil
}

func healthEntry(usage mountutil.Usage) *csi.VolumeHealth_VolumeHealthEntry {
	kind, reason := csi.VolumeHealthErrorType_DEGRADED, "FileSystemImpaired"
	switch usage.Health {
	case mountutil.Dead:
		kind, reason = csi.VolumeHealthErrorType_INACCESSIBLE, "MountDead"
	case mountutil.Hung:
		kind, reason = csi.VolumeHealthErrorType_INACCESSIBLE, "MountHung"
	}
	return &csi.VolumeHealth_VolumeHealthEntry{Status: kind, Reason: reason, Message: usage.Cause}
}
