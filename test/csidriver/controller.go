package csidriver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const defaultSize = 1 << 30

// CreateVolume makes a sparse file. The first NodeStageVolume formats it, unless the parameter "mode" is set.
func (d *Driver) CreateVolume(ctx context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if req.GetName() == "" {
		return nil, missing("name")
	}
	if err := checkCapabilities(req.GetVolumeCapabilities()); err != nil {
		return nil, err
	}
	if req.GetVolumeContentSource() != nil {
		return nil, status.Error(codes.InvalidArgument, "volumes cannot be cloned or restored")
	}
	least, most := req.GetCapacityRange().GetRequiredBytes(), req.GetCapacityRange().GetLimitBytes()
	if least < 0 || most != 0 && most < least {
		return nil, status.Errorf(codes.InvalidArgument, "no size is between %d and %d bytes", least, most)
	}
	mode, hasMode, err := modeOf(req)
	if err != nil {
		return nil, err
	}
	// A name may hold any character, and a repeated call must find the same file.
	volume := &csi.Volume{VolumeId: fmt.Sprintf("%x", sha256.Sum256([]byte(req.GetName())))}
	err = d.exclusively(volume.VolumeId, func() (err error) {
		image := filepath.Join(d.config.Images, volume.VolumeId)
		if err := d.chooseKind(image, req); err != nil {
			return err
		}
		if volume.CapacityBytes, err = ensureImage(image, cmp.Or(least, most, defaultSize)); err != nil || !hasMode {
			return err
		}
		return d.setMode(ctx, image, mode, req.GetVolumeCapabilities()[0])
	})
	if err != nil {
		return nil, err
	}
	if size := volume.CapacityBytes; size < least || most != 0 && size > most {
		return nil, status.Errorf(codes.AlreadyExists, "volume %q exists and has %d bytes", req.GetName(), size)
	}
	return &csi.CreateVolumeResponse{Volume: volume}, nil
}

// ensureImage returns the file's size. An empty file is left from a crash, and counts as new.
func ensureImage(image string, size int64) (_ int64, err error) {
	file, err := os.OpenFile(image, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	if info.Size() > 0 {
		return info.Size(), nil
	}
	return size, file.Truncate(size)
}

// DeleteVolume removes a volume that is not staged.
func (d *Driver) DeleteVolume(_ context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	err := d.withVolume(req.GetVolumeId(), func(image string) error {
		if files, served := d.filesOf(image); served {
			return d.deleteFUSE(image, files)
		}
		device, err := d.device(image)
		if err != nil {
			return err
		}
		if device != "" {
			return status.Errorf(codes.FailedPrecondition, "volume %q is staged, as %s", req.GetVolumeId(), device)
		}
		return os.Remove(image)
	})
	// A volume that does not exist is deleted already.
	if err != nil && status.Code(err) != codes.NotFound {
		return nil, err
	}
	return &csi.DeleteVolumeResponse{}, nil
}

// ValidateVolumeCapabilities confirms what CreateVolume would accept.
func (d *Driver) ValidateVolumeCapabilities(_ context.Context, req *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	wanted := req.GetVolumeCapabilities()
	if len(wanted) == 0 {
		return nil, missing("volume capability")
	}
	image, err := d.image(req.GetVolumeId())
	if err != nil {
		return nil, rpcError(err)
	}
	if _, served := d.filesOf(image); served && slices.ContainsFunc(wanted, isBlock) {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: status.Convert(errNoBlockFUSE).Message()}, nil
	}
	if refusal := status.Convert(checkCapabilities(wanted)); refusal.Code() != codes.OK {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: refusal.Message()}, nil
	}
	return &csi.ValidateVolumeCapabilitiesResponse{
		Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: wanted},
	}, nil
}

func checkCapabilities(all []*csi.VolumeCapability) error {
	if len(all) == 0 {
		return missing("volume capability")
	}
	for _, c := range all {
		if err := checkCapability(c); err != nil {
			return err
		}
	}
	return nil
}
