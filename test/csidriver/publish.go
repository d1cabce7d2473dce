package csidriver

import (
	"context"
	"errors"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/unstick/unstick/mountutil"
)

// NodePublishVolume binds the staged mount, or a block volume's device, into a pod's directory.
func (d *Driver) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if err := checkPath("target path", req.GetTargetPath()); err != nil {
		return nil, err
	}
	if err := checkCapability(req.GetVolumeCapability()); err != nil {
		return nil, err
	}
	err := d.withVolume(req.GetVolumeId(), func(image string) error {
		if files, served := d.filesOf(image); served && req.GetStagingTargetPath() != "" {
			err := d.publishFileSystem(ctx, req, func() error {
				return d.stageFUSE(ctx, files, req.GetStagingTargetPath(), req.GetVolumeCapability())
			})
			if err != nil {
				return err
			}
			return d.remember(req)
		}
		device, err := d.device(image)
		switch {
		case err != nil:
			return err
		case device == "" || req.GetStagingTargetPath() == "":
			return errNotStaged
		case req.GetVolumeCapability().GetBlock() != nil:
			return d.publishDevice(ctx, device, req)
		default:
			return d.publishFileSystem(ctx, req, func() error {
				return mountutil.EnsureMounted(ctx, d.config.Mounter, d.diskSpec(device, req.GetStagingTargetPath(), req.GetVolumeCapability()))
			})
		}
	})
	if err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, nil
}

var errNotStaged = status.Error(codes.FailedPrecondition, "the volume is not staged")

func (d *Driver) publishFileSystem(ctx context.Context, req *csi.NodePublishVolumeRequest, stageAgain func() error) error {
	staging := req.GetStagingTargetPath()
	// After a reboot the staging path is a bare directory, and CSI has a code for that.
	switch usage, err := mountutil.Stats(ctx, staging); {
	case usage.Health == mountutil.NotMounted:
		return errNotStaged
	case err != nil:
		return err
	}
	// This confirms that the staged mount is this volume's, and replaces it if it has died.
	// A disk that has gone read-only after errors can still be read.
	if err := stageAgain(); err != nil && (!req.GetReadonly() || !errors.Is(err, syscall.EROFS)) {
		return err
	}
	spec := mountutil.Spec{Source: staging, Target: req.GetTargetPath(), Options: []string{"bind"}, Heal: true}
	if req.GetReadonly() {
		spec.Options = append(spec.Options, "ro")
	}
	return mountutil.EnsureMounted(ctx, d.config.Mounter, spec)
}

func (d *Driver) publishDevice(ctx context.Context, device string, req *csi.NodePublishVolumeRequest) error {
	if req.GetReadonly() {
		// A read-only bind of a device's node does not stop writes to the device.
		return status.Error(codes.InvalidArgument, "a block volume cannot be published read-only")
	}
	return mountutil.EnsureMounted(ctx, d.config.Mounter, mountutil.Spec{Source: device, Target: req.GetTargetPath(), Options: []string{"bind"}})
}

// NodeUnpublishVolume removes the pod's mount and its mount point, be it a directory or a file.
func (d *Driver) NodeUnpublishVolume(ctx context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if req.GetVolumeId() == "" {
		return nil, missing("volume ID")
	}
	if err := checkPath("target path", req.GetTargetPath()); err != nil {
		return nil, err
	}
	// The image is not looked up: a pod must be able to go even if its volume went first.
	err := d.exclusively(req.GetVolumeId(), func() error { return d.unpublish(ctx, req.GetTargetPath()) })
	if err != nil {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

func (d *Driver) unpublish(ctx context.Context, target string) error {
	if err := d.forget(target); err != nil {
		return err
	}
	failure := mountutil.Cleanup(ctx, target, d.config.Mounter)
	var busy *mountutil.BusyError
	if !d.config.AbortHung || !errors.As(failure, &busy) && !errors.Is(failure, mountutil.ErrPending) {
		return failure
	}
	if usage, err := mountutil.Stats(ctx, target); err != nil || usage.Health != mountutil.Hung {
		return failure
	}
	if err := mountutil.Abort(ctx, target); err != nil {
		return errors.Join(failure, err)
	}
	return mountutil.Cleanup(ctx, target, d.config.Mounter)
}
