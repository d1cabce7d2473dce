package csi

import (
	"context"
	"os"

	"github.com/unstick/unstick/mountutil"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/volume/util/unstick"
)

// dropBrokenMount removes a pod's mount if it is dead or hung, since a driver
// that looks at it would fail or block. The driver is still called afterwards.
func (c *csiMountMgr) dropBrokenMount(dir string) {
	if !unstick.Enabled {
		return
	}
	ctx := context.Background()
	// Whatever the probe cannot tell is left to the driver.
	if health, _ := mountutil.Probe(ctx, dir); health != mountutil.Dead && health != mountutil.Hung {
		return
	}
	logger := klog.Background().WithValues("path", dir, "driver", c.driverName)
	if err := mountutil.Cleanup(ctx, dir, c.plugin.host.GetMounter()); err != nil {
		logger.Error(err, "Leaving a broken mount to its CSI driver")
		return
	}
	logger.Info("Removed a broken mount before calling its CSI driver")
	// The driver then finds what it finds after a reboot. Some take a missing target for an error.
	if err := os.Mkdir(dir, 0o750); err != nil {
		logger.Error(err, "Could not put back the mount point")
	}
}

// removeAfterDriver is removeMountDir for a path that the driver has reported
// released. While anything is mounted there it fails and keeps the metadata,
// without which the driver could not be called again.
//
// Set-up must not use it: a failed set-up may be a retry under running containers.
func removeAfterDriver(plugin *csiPlugin, path string) error {
	if unstick.Enabled {
		if err := mountutil.Cleanup(context.Background(), path, plugin.host.GetMounter()); err != nil {
			return err
		}
	}
	return removeMountDir(plugin, path)
}

// unpublishAndRemove does not take the driver's word that a block volume's bind is gone.
func (m *csiBlockMapper) unpublishAndRemove(ctx context.Context, client csiClient, path string) error {
	if err := m.unpublishVolumeForBlock(ctx, client, path); err != nil || !unstick.Enabled {
		return err
	}
	return unstick.RemovePluginDir(path)
}
