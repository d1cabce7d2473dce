package unsticktest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/volume"
	"k8s.io/kubernetes/pkg/volume/flexvolume"
	"k8s.io/utils/exec"
	"k8s.io/utils/ptr"
)

const iqn = "iqn.2026-01.test.unstick:disk"

func TestUnstickOnlyABlankDiskIsFormatted(t *testing.T) {
	for name, sourceOn := range map[string]func(device string) v1.PersistentVolumeSource{
		"local": func(device string) v1.PersistentVolumeSource {
			return v1.PersistentVolumeSource{Local: &v1.LocalVolumeSource{Path: device}}
		},
		"iSCSI": func(string) v1.PersistentVolumeSource {
			return v1.PersistentVolumeSource{ISCSI: &v1.ISCSIPersistentVolumeSource{IQN: iqn}}
		},
		"FC": func(string) v1.PersistentVolumeSource {
			return v1.PersistentVolumeSource{FC: &v1.FCVolumeSource{TargetWWNs: []string{"wwn"}, Lun: ptr.To[int32](0)}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			stage := func(device string) error {
				spec := persistent(sourceOn(device), v1.PersistentVolumeFilesystem)
				plugin, err := n.plugins.FindDeviceMountablePluginBySpec(spec)
				require.NoError(t, err)
				mounter, err := plugin.NewDeviceMounter()
				require.NoError(t, err)
				return mounter.MountDevice(spec, device, n.dir("staged", filepath.Base(device)), volume.DeviceMounterArgs{})
			}
			require.NoError(t, stage(n.newDisk()))
			unreadable := n.unreadableDisk()
			formats := n.recordRuns("mkfs.ext4")

			require.Error(t, stage(unreadable))

			require.Empty(t, formats())
		})
	}
}

func TestUnstickISCSIDiskThatHasFailedIsUnstaged(t *testing.T) {
	n := newNode(t)
	staged := n.dir("kubelet/plugins/kubernetes.io/iscsi/iface-default", "192.0.2.1:3260-"+iqn+"-lun-1")
	n.mountImage("xfs", staged)
	n.shutDown(staged)
	iscsiadm := n.recordRuns("iscsiadm")
	plugin, err := n.plugins.FindDeviceMountablePluginByName("kubernetes.io/iscsi")
	require.NoError(t, err)
	unmounter, err := plugin.NewDeviceUnmounter()
	require.NoError(t, err)

	require.NoError(t, unmounter.UnmountDevice(staged))

	require.Empty(t, mountsUnder(staged))
	require.NoDirExists(t, staged)
	require.Contains(t, iscsiadm(), iqn+" --logout")
}

// flexPlugin returns a plugin whose driver attaches, and leaves all else to the kubelet.
func (n *node) flexPlugin() volume.VolumePlugin {
	const script = `#!/bin/sh
[ "$1" = init ] && echo '{"status": "Success"}' || echo '{"status": "Not supported"}'`
	require.NoError(n, os.WriteFile(filepath.Join(n.dir("flex", "test~driver"), "driver"), []byte(script), 0o700))
	prober := invoke(flexvolume.GetDynamicPluginProber, n.Context(), n.dir("flex"), exec.New())[0].Interface().(volume.DynamicPluginProber)
	require.NoError(n, prober.Init())
	events, err := prober.Probe()
	require.NoError(n, err)
	require.Len(n, events, 1)
	require.NoError(n, events[0].Plugin.Init(n.plugins.Host))
	return events[0].Plugin
}

func TestUnstickFlexVolumeThatHangsIsTornDown(t *testing.T) {
	n := newNode(t)
	unmounter, err := n.flexPlugin().NewUnmounter("volume", "pod")
	require.NoError(t, err)
	n.mountFUSE(unmounter.GetPath(), false)

	require.NoError(t, n.returns(unmounter.TearDown))

	require.Empty(t, n.leftovers())
}

func TestUnstickFlexVolumeThatHangsIsUnstaged(t *testing.T) {
	n := newNode(t)
	unmounter, err := n.flexPlugin().(volume.DeviceMountableVolumePlugin).NewDeviceUnmounter()
	require.NoError(t, err)
	staged := n.dir("staged")
	n.mountFUSE(staged, false)

	require.NoError(t, n.returns(func() error { return unmounter.UnmountDevice(staged) }))

	require.Empty(t, mountsUnder(staged))
	require.NoDirExists(t, staged)
}
