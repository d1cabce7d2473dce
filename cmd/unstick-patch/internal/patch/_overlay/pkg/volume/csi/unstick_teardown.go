package csi

import (
	"context"

	"k8s.io/kubernetes/pkg/volume/util/unstick"
)

func (c *csiMountMgr) dropBrokenMount(dir string) {
	unstick.DropBrokenMount(c.plugin.host.GetMounter(), dir, string(c.driverName))
}

// removeAfterDriver is removeMountDir for a path that the driver has reported
// released. While anything is mounted there it fails and keeps the metadata,
// without which the driver could not be called again.
//
// Set-up must not use it: a failed set-up may be a retry under running containers.
func removeAfterDriver(plugin *csiPlugin, path string) error {
	if unstick.Enabled {
		if err := unstick.RemoveMountPoint(plugin.host.GetMounter(), path); err != nil {
			return err
		}
	}
	return removeMountDir(plugin, path)
}

// unpublishAndRemove calls the driver to unpublish a block volume, and then removes the bind if the driver has left it.
func (m *csiBlockMapper) unpublishAndRemove(ctx context.Context, client csiClient, path string) error {
	if err := m.unpublishVolumeForBlock(ctx, client, path); err != nil || !unstick.Enabled {
		return err
	}
	return unstick.RemovePluginDir(path)
}
