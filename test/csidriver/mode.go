package csidriver

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/unstick/unstick/mountutil"
)

// modeOf reads the StorageClass parameter "mode": the permissions of a new volume's root, such as 0777.
func modeOf(req *csi.CreateVolumeRequest) (mode fs.FileMode, given bool, err error) {
	text, given := req.GetParameters()["mode"]
	if !given {
		return 0, false, nil
	}
	const permissionBits = 9
	number, err := strconv.ParseUint(text, 8, permissionBits)
	if err != nil || req.GetVolumeCapabilities()[0].GetMount() == nil {
		return 0, false, status.Errorf(codes.InvalidArgument, "the mode is %q, and must be up to 0777, for a volume with a file system", text)
	}
	return fs.FileMode(number), true, nil
}

// setMode formats a volume, and mounts it for a moment to change its root.
func (d *Driver) setMode(ctx context.Context, image string, mode fs.FileMode, capability *csi.VolumeCapability) error {
	if files, served := d.filesOf(image); served {
		return os.Chmod(files, mode)
	}
	// No ID starts with a dot, so this is no volume's name.
	scratch := filepath.Join(d.config.Images, "."+filepath.Base(image))
	unfinished, err := mountutil.Exists(scratch)
	if err != nil {
		return err
	}
	if device, err := d.device(image); err != nil || device != "" && !unfinished {
		return err // it is staged, so an earlier call has succeeded
	}
	// This takes off what a call that crashed has left.
	if err := mountutil.Cleanup(ctx, scratch, d.config.Mounter); err != nil {
		return err
	}
	if err := os.Mkdir(scratch, 0o700); err != nil {
		return err
	}
	device, err := d.loops.AttachFileDevice(image)
	if err == nil {
		spec := d.diskSpec(device, scratch, capability)
		spec.Mounted = func(context.Context) error { return os.Chmod(scratch, mode) }
		err = mountutil.MountContext(ctx, d.config.Mounter, spec)
	}
	// Once ctx has ended this fails, and the directory tells the next call to finish the job.
	if failure := mountutil.Cleanup(ctx, scratch, d.config.Mounter); failure != nil {
		return errors.Join(err, failure)
	}
	return errors.Join(err, d.detach(image))
}
