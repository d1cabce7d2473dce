package unstick

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubernetes/pkg/volume"
	"k8s.io/kubernetes/pkg/volume/util/unstickio"
)

// Staged is what a plugin has on this node for a volume, apart from any pod's directory.
type Staged struct {
	Spec           *volume.Spec
	Path           string
	SELinuxContext string
	// BlockUsers are the pods that a block volume is still published to.
	BlockUsers []types.UID
}

// A StagedLister is a plugin that can find its staged volumes on disk.
type StagedLister interface {
	// ListStaged returns the volumes that it can name, and the paths of those that it cannot.
	ListStaged() (known []Staged, unknown []string)
	// DiscardStaged removes one of the unknown paths, if it is neither mounted nor holds files.
	DiscardStaged(path string) error
}

// An UnmounterRecoverer is a plugin that can tear down a pod's volume whose metadata is lost.
type UnmounterRecoverer interface {
	// RecoverUnmounter is given a nil spec if the volume could not be reconstructed.
	RecoverUnmounter(name string, pod types.UID, spec *volume.Spec) volume.Unmounter
}

// A DeviceDataRestorer is a device unmounter that can rewrite the metadata it needs.
type DeviceDataRestorer interface {
	RestoreDeviceData(path string, spec *volume.Spec) error
}

// NewUnmounter returns the plugin's unmounter for a pod's volume, even if its metadata is lost.
func NewUnmounter(plugin volume.VolumePlugin, name string, pod types.UID, spec *volume.Spec) (volume.Unmounter, error) {
	unmounter, err := plugin.NewUnmounter(name, pod)
	if recoverer, ok := plugin.(UnmounterRecoverer); Enabled && ok && err != nil && name != "" {
		return recoverer.RecoverUnmounter(name, pod, spec), nil
	}
	return unmounter, err
}

// UnmountDevice unstages a volume through its plugin, even if its metadata is lost.
func UnmountDevice(unmounter volume.DeviceUnmounter, path string, spec *volume.Spec) error {
	if restorer, ok := unmounter.(DeviceDataRestorer); Enabled && ok {
		if err := restorer.RestoreDeviceData(path, spec); err != nil {
			return fmt.Errorf("restore the metadata of %s: %w", path, err)
		}
	}
	return unmounter.UnmountDevice(path)
}

// DeviceMountPath returns where a volume is staged. It falls back on recorded, the path that the volume manager has, in
// two cases where the plugin cannot tell: a local volume that was reconstructed from its staging directory never has a
// source in its spec, and a volume's source may be hung.
func DeviceMountPath(mounter volume.DeviceMounter, spec *volume.Spec, recorded string) (string, error) {
	if Enabled && recorded != "" && spec != nil && spec.PersistentVolume != nil {
		if local := spec.PersistentVolume.Spec.Local; local != nil && local.Path == "" {
			return recorded, nil
		}
	}
	path, err := mounter.GetDeviceMountPath(spec)
	if recorded != "" && errors.Is(err, unstickio.ErrNoAnswer) {
		return recorded, nil
	}
	return path, err
}
