package csidriver

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/unstick/unstick/mountutil"
)

// A FUSE daemon dies with the driver's container, and the kubelet does not publish a running pod's volume again.
// So the driver keeps each such request until the volume is unpublished, and repeats it when it starts.

// No ID starts with a dot, so this is no volume's name.
func (d *Driver) requestsDir() string { return filepath.Join(d.config.Images, ".published") }

func (d *Driver) requestFile(target string) string {
	return filepath.Join(d.requestsDir(), fmt.Sprintf("%x.request", sha256.Sum256([]byte(target))))
}

// remember leaves out the secrets. Mount flags may hold some too, so only root can read the file.
func (d *Driver) remember(req *csi.NodePublishVolumeRequest) error {
	content, err := proto.Marshal(&csi.NodePublishVolumeRequest{
		VolumeId: req.GetVolumeId(), StagingTargetPath: req.GetStagingTargetPath(), TargetPath: req.GetTargetPath(),
		VolumeCapability: req.GetVolumeCapability(), Readonly: req.GetReadonly(),
	})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(d.requestsDir(), 0o700); err != nil {
		return err
	}
	// Half a request could lack its read-only flag.
	file := d.requestFile(req.GetTargetPath())
	if err := os.WriteFile(file+".new", content, 0o600); err != nil {
		return err
	}
	return os.Rename(file+".new", file)
}

func (d *Driver) forget(target string) error {
	if err := os.Remove(d.requestFile(target)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Restore publishes the FUSE volumes again that an earlier process had published. Call it before [Driver.Serve].
// It goes on after a failure, so the driver should log the error and serve.
func (d *Driver) Restore(ctx context.Context) error {
	entries, failures := os.ReadDir(d.requestsDir())
	if errors.Is(failures, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".request" {
			failures = errors.Join(failures, d.repeat(ctx, filepath.Join(d.requestsDir(), entry.Name())))
		}
	}
	return failures
}

func (d *Driver) repeat(ctx context.Context, file string) error {
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var req csi.NodePublishVolumeRequest
	if err := proto.Unmarshal(content, &req); err != nil {
		return fmt.Errorf("read %s: %w", file, err)
	}
	// After a reboot the kubelet publishes what is still needed.
	if usage, _ := mountutil.Stats(ctx, req.GetTargetPath()); usage.Health == mountutil.NotMounted {
		return os.Remove(file)
	}
	_, err = d.NodePublishVolume(ctx, &req)
	return err
}
