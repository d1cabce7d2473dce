package csidriver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/unstick/unstick/mountutil"
)

// daemon serves a FUSE volume. Only those volumes need it to be installed.
const daemon = "bindfs"

var errNoBlockFUSE = status.Error(codes.InvalidArgument, "a FUSE volume is no block device")

func isBlock(c *csi.VolumeCapability) bool { return c.GetBlock() != nil }

// filesOf returns the directory of a FUSE volume, and whether the volume is one. Its image only records its size.
func (d *Driver) filesOf(image string) (files string, served bool) {
	// No ID starts with a dot, so this is no volume's name.
	files = filepath.Join(d.config.Images, ".files", filepath.Base(image))
	_, err := os.Stat(files)
	return files, err == nil
}

// chooseKind reads the StorageClass parameter "fuse", and makes the directory of a new FUSE volume.
func (d *Driver) chooseKind(image string, req *csi.CreateVolumeRequest) error {
	program, wanted := req.GetParameters()["fuse"]
	files, served := d.filesOf(image)
	_, err := os.Stat(image)
	switch {
	case wanted && program != daemon:
		return status.Errorf(codes.InvalidArgument, "the parameter fuse is %q, and can only be %s", program, daemon)
	case wanted && slices.ContainsFunc(req.GetVolumeCapabilities(), isBlock):
		return errNoBlockFUSE
	case wanted != served && (served || err == nil):
		return status.Errorf(codes.AlreadyExists, "volume %q exists and is of another kind", req.GetName())
	case wanted:
		return os.MkdirAll(files, 0o755)
	}
	return nil
}

// stageFUSE starts the daemon, unless it serves the staging path already. It also replaces one that has died.
func (d *Driver) stageFUSE(ctx context.Context, files, staging string, capability *csi.VolumeCapability) error {
	if isBlock(capability) {
		return errNoBlockFUSE
	}
	flags := capability.GetMount().GetMountFlags()
	return mountutil.EnsureMounted(ctx, d.config.Mounter, mountutil.Spec{
		Source: files, Target: staging, FSType: "fuse", SensitiveOptions: flags,
		Mount: func(context.Context) error {
			args := []string{files, staging}
			if len(flags) > 0 {
				args = append(args, "-o", strings.Join(flags, ","))
			}
			// The daemon has to outlive this call, so it gets no context. It goes to the background by itself.
			if output, err := exec.Command(daemon, args...).CombinedOutput(); err != nil {
				return fmt.Errorf("start %s: %w: %s", daemon, err, output)
			}
			return nil
		},
	})
}

// deleteFUSE removes a FUSE volume that is mounted nowhere. The daemon names its mount after the directory.
func (d *Driver) deleteFUSE(image, files string) error {
	mounts, err := d.config.Mounter.List()
	if err != nil {
		return err
	}
	for _, m := range mounts {
		if strings.HasSuffix(m.Device, "/.files/"+filepath.Base(files)) {
			return status.Errorf(codes.FailedPrecondition, "volume %q is mounted on %s", filepath.Base(image), m.Path)
		}
	}
	if err := os.RemoveAll(files); err != nil {
		return err
	}
	return os.Remove(image)
}
