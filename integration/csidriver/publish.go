package csidriver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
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
		device, err := d.device(image)
		switch {
		case err != nil:
			return err
		case device == "" || req.GetStagingTargetPath() == "":
			return errNotStaged
		case req.GetVolumeCapability().GetBlock() != nil:
			return d.publishDevice(ctx, device, req)
		default:
			return d.publishFileSystem(ctx, device, req)
		}
	})
	if err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, nil
}

var errNotStaged = status.Error(codes.FailedPrecondition, "the volume is not staged")

func (d *Driver) publishFileSystem(ctx context.Context, device string, req *csi.NodePublishVolumeRequest) error {
	staging, target := req.GetStagingTargetPath(), req.GetTargetPath()
	// After a reboot the staging path is a bare directory. A pod that got a bind
	// of it would see no data, and write to the node's own disk.
	staged, err := isMounted(ctx, device, staging)
	if err != nil {
		return err
	}
	if !staged {
		return errNotStaged
	}
	published, err := isMounted(ctx, device, target)
	if err != nil {
		return err
	}
	if published {
		return checkSameAccess(staging, target, req.GetReadonly())
	}
	if err := os.Mkdir(target, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	options := []string{"bind"}
	if req.GetReadonly() {
		options = append(options, "ro")
	}
	return d.mounter.Mount(staging, target, "", options)
}

// checkSameAccess tells a repeated call from one that contradicts the first.
func checkSameAccess(staging, target string, readOnly bool) error {
	var source, bind unix.Statfs_t
	if err := errors.Join(unix.Statfs(staging, &source), unix.Statfs(target, &bind)); err != nil {
		return fmt.Errorf("statfs %s and %s: %w", staging, target, err)
	}
	if is := bind.Flags&unix.ST_RDONLY != 0; is != (readOnly || source.Flags&unix.ST_RDONLY != 0) {
		return status.Errorf(codes.AlreadyExists, "%s is published with readonly=%t", target, is)
	}
	return nil
}

func (d *Driver) publishDevice(ctx context.Context, device string, req *csi.NodePublishVolumeRequest) error {
	if req.GetReadonly() {
		// A read-only bind of a device's node does not stop writes to the device.
		return status.Error(codes.InvalidArgument, "a block volume cannot be published read-only")
	}
	target := req.GetTargetPath()
	if done, err := isMounted(ctx, device, target); done || err != nil {
		return err
	}
	if err := unix.Mknod(target, unix.S_IFREG|0o600, 0); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("create %s: %w", target, err)
	}
	return d.mounter.Mount(device, target, "", []string{"bind"})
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
	err := d.exclusively(req.GetVolumeId(), func() error {
		return mountutil.Cleanup(ctx, req.GetTargetPath(), d.mounter)
	})
	if err != nil {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}
