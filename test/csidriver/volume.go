package csidriver

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/unstick/unstick/volumepathhandler"
)

// An ID becomes a file's name, so it must not be able to lead anywhere else.
var validID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)

// image returns the file of a volume that exists.
func (d *Driver) image(id string) (string, error) {
	if id == "" {
		return "", missing("volume ID")
	}
	if validID.MatchString(id) {
		image := filepath.Join(d.config.Images, id)
		if _, err := os.Stat(image); !errors.Is(err, fs.ErrNotExist) {
			return image, err
		}
	}
	return "", status.Errorf(codes.NotFound, "there is no volume %q", id)
}

// device returns the loop device of an image, or "" if it is not attached.
func (d *Driver) device(image string) (string, error) {
	device, err := d.loops.GetLoopDevice(image)
	// As in Kubernetes, ErrDeviceNotFound is a text and not an error value.
	if err != nil && err.Error() == volumepathhandler.ErrDeviceNotFound {
		return "", nil
	}
	return device, err
}

// withVolume runs f on a volume's image, unless another call is at work on that volume.
func (d *Driver) withVolume(id string, f func(image string) error) error {
	return d.exclusively(id, func() error {
		image, err := d.image(id)
		if err != nil {
			return err
		}
		return f(image)
	})
}

// exclusively refuses rather than waits: the caller retries, and calls do not pile up.
func (d *Driver) exclusively(id string, f func() error) error {
	if _, taken := d.inFlight.LoadOrStore(id, struct{}{}); taken {
		return status.Errorf(codes.Aborted, "another call is at work on volume %q", id)
	}
	defer d.inFlight.Delete(id)
	return rpcError(f())
}

// checkCapability accepts what a file on one node can offer.
func checkCapability(c *csi.VolumeCapability) error {
	if c.GetBlock() == nil && c.GetMount() == nil {
		return missing("volume capability")
	}
	if mode := c.GetAccessMode().GetMode(); mode != csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER {
		return status.Errorf(codes.InvalidArgument, "access mode %s is not supported", mode)
	}
	return nil
}
