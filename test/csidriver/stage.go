package csidriver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/unstick/unstick/mountutil"
)

// NodeStageVolume attaches the volume and, unless it is a block volume, mounts it once for the node.
func (d *Driver) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	staging, capability := req.GetStagingTargetPath(), req.GetVolumeCapability()
	if err := checkPath("staging path", staging); err != nil {
		return nil, err
	}
	if err := checkCapability(capability); err != nil {
		return nil, err
	}
	err := d.withVolume(req.GetVolumeId(), func(image string) error {
		if files, served := d.filesOf(image); served {
			return d.stageFUSE(ctx, files, staging, capability)
		}
		// This returns the same device if the image is attached already.
		device, err := d.loops.AttachFileDevice(image)
		if err != nil || capability.GetBlock() != nil {
			return err
		}
		return mountutil.EnsureMounted(ctx, d.config.Mounter, d.diskSpec(device, staging, capability))
	})
	if err != nil {
		return nil, err
	}
	return &csi.NodeStageVolumeResponse{}, nil
}

// diskSpec describes the mount of a disk, which is formatted first if it is blank.
func (d *Driver) diskSpec(device, target string, capability *csi.VolumeCapability) mountutil.Spec {
	// Mount flags may hold secrets, so they are passed as the options that are never logged.
	fstype, flags := cmp.Or(capability.GetMount().GetFsType(), "ext4"), capability.GetMount().GetMountFlags()
	return mountutil.Spec{
		Source: device, Target: target, FSType: fstype, SensitiveOptions: flags,
		Mount: func(context.Context) error {
			return d.formatter.FormatAndMountSensitive(device, target, fstype, nil, flags)
		},
	}
}

// NodeUnstageVolume unmounts the volume, and detaches it once nothing uses it.
func (d *Driver) NodeUnstageVolume(ctx context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	staging := req.GetStagingTargetPath()
	if err := checkPath("staging path", staging); err != nil {
		return nil, err
	}
	err := d.withVolume(req.GetVolumeId(), func(image string) error {
		// No check comes first: the path may be missing, bare, stacked, dead or hung.
		err := mountutil.Cleanup(ctx, staging, d.config.Mounter)
		if err == nil {
			err = d.detach(image)
		}
		if err != nil {
			return errors.Join(err, keepForRetry(staging))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, nil
}

func (d *Driver) detach(image string) error {
	device, err := d.device(image)
	if err != nil || device == "" {
		return err
	}
	// The file system can outlive our mount: in a container that copied it, or
	// after someone's lazy unmount. Detaching a cloud disk then would corrupt it.
	released, err := mountutil.DeviceReleased(device)
	if err != nil {
		return err
	}
	if !released {
		return status.Errorf(codes.FailedPrecondition, "%s is still mounted elsewhere", device)
	}
	return d.loops.DetachFileDevice(image)
}

// keepForRetry puts back the directory that Cleanup removed. Without it the
// kubelet takes a block volume for unstaged, and does not call again.
func keepForRetry(staging string) error {
	if err := os.Mkdir(staging, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("restore the staging directory: %w", err)
	}
	return nil
}
