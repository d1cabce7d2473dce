package main

import (
	"context"
	"path"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/test/csidriver"
	"github.com/unstick/unstick/test/node/cluster"
)

// forgetful reports a volume as unpublished, and leaves it mounted.
type forgetful struct{ *csidriver.Driver }

func (forgetful) NodeUnpublishVolume(context.Context, *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

// direct does not stage: it mounts the disk in the pod's directory.
type direct struct{ *csidriver.Driver }

func (direct) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (d direct) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	_, err := d.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
		VolumeId: req.GetVolumeId(), StagingTargetPath: req.GetTargetPath(), VolumeCapability: req.GetVolumeCapability(),
	})
	return &csi.NodePublishVolumeResponse{}, err
}

func (d direct) NodeUnpublishVolume(ctx context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	_, err := d.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: req.GetVolumeId(), StagingTargetPath: req.GetTargetPath()})
	return &csi.NodeUnpublishVolumeResponse{}, err
}

// attaching stages only what the VolumeAttachment has told it of.
type attaching struct{ *csidriver.Driver }

func (d attaching) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	if req.GetPublishContext()[cluster.AttachedTo] != cluster.Name {
		return nil, status.Error(codes.FailedPrecondition, "the volume is not attached")
	}
	return d.Driver.NodeStageVolume(ctx, req)
}

// byURI takes a path for a volume's ID, as Azure's driver does. Its last part names the image.
type byURI struct{ *csidriver.Driver }

func (byURI) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return onlyStages(), nil
}

func (d byURI) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	req.VolumeId = path.Base(req.GetVolumeId())
	return d.Driver.NodeStageVolume(ctx, req)
}

func (d byURI) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	req.VolumeId = path.Base(req.GetVolumeId())
	return d.Driver.NodePublishVolume(ctx, req)
}

func (d byURI) NodeUnstageVolume(ctx context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	req.VolumeId = path.Base(req.GetVolumeId())
	return d.Driver.NodeUnstageVolume(ctx, req)
}

// share stages the share that a volume's ID names.
type share struct {
	*csidriver.Driver
	fsType  string
	mounter mountutil.Interface
}

func (share) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return onlyStages(), nil
}

func (d share) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	return &csi.NodeStageVolumeResponse{}, mountutil.EnsureMounted(ctx, d.mounter, mountutil.Spec{
		Source: req.GetVolumeId(), Target: req.GetStagingTargetPath(), FSType: d.fsType, Options: req.GetVolumeCapability().GetMount().GetMountFlags(),
	})
}

func (d share) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	return &csi.NodePublishVolumeResponse{}, mountutil.EnsureMounted(ctx, d.mounter, mountutil.Spec{
		Source: req.GetStagingTargetPath(), Target: req.GetTargetPath(), Options: []string{"bind"},
	})
}

func (d share) NodeUnstageVolume(ctx context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, mountutil.Cleanup(ctx, req.GetStagingTargetPath(), d.mounter)
}

func onlyStages() *csi.NodeGetCapabilitiesResponse {
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{{
		Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}},
	}}}
}
