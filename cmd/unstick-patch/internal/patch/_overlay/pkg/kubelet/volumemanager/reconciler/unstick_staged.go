package reconciler

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/volumemanager/cache"
	"k8s.io/kubernetes/pkg/volume"
	"k8s.io/kubernetes/pkg/volume/util"
	"k8s.io/kubernetes/pkg/volume/util/nestedpendingoperations"
	"k8s.io/kubernetes/pkg/volume/util/operationexecutor"
	volumetypes "k8s.io/kubernetes/pkg/volume/util/types"
	"k8s.io/kubernetes/pkg/volume/util/unstick"
)

type stagingPlugin interface {
	volume.VolumePlugin
	unstick.StagedLister
}

// findStagingPlugin fails for a plugin that this kubelet was built without.
func (rc *reconciler) findStagingPlugin(name string) (stagingPlugin, bool) {
	found, err := rc.volumePluginMgr.FindPluginByName(name)
	plugin, ok := found.(stagingPlugin)
	return plugin, ok && err == nil
}

// adoptStaged finds the staged volumes that no pod's directory refers to, and adds them to the actual state of the world
// as uncertain. The reconciler then stages each again or unstages it, through its plugin.
func (rc *reconciler) adoptStaged(logger klog.Logger, pluginName string) {
	plugin, ok := rc.findStagingPlugin(pluginName)
	if !ok {
		return
	}
	known, _ := plugin.ListStaged()
	for _, staged := range known {
		if err := rc.adopt(logger, plugin, staged); err != nil {
			logger.Error(err, "Leaving a staged volume that could not be reconstructed", "path", staged.Path)
		}
	}
}

func (rc *reconciler) adopt(logger klog.Logger, plugin volume.VolumePlugin, staged unstick.Staged) error {
	name, err := util.GetUniqueVolumeNameFromSpec(plugin, staged.Spec)
	if err != nil {
		return err
	}
	// Only this goroutine starts operations, so the answer holds until it returns.
	if rc.operationExecutor.IsOperationPending(name, nestedpendingoperations.EmptyUniquePodName, nestedpendingoperations.EmptyNodeName) {
		return nil
	}
	attached, exists := rc.actualStateOfWorld.GetAttachedVolume(name)
	if !exists {
		if err := rc.actualStateOfWorld.AddAttachUncertainReconstructedVolume(logger, name, staged.Spec, rc.nodeName, ""); err != nil {
			return err
		}
		rc.leftovers.adopted = append(rc.leftovers.adopted, name)
	}
	if !attached.DeviceMayBeMounted() {
		logger.Info("Found a staged volume that reconstruction missed", "volumeName", name, "path", staged.Path)
		if err := rc.actualStateOfWorld.MarkDeviceAsUncertain(name, "", staged.Path, staged.SELinuxContext); err != nil {
			return err
		}
	}
	for _, uid := range staged.BlockUsers {
		if err := rc.adoptBlockUser(logger, plugin, staged, uid); err != nil {
			return err
		}
	}
	return nil
}

// settleAttachability records whether an adopted volume is attachable, and reports false if that must be tried again, as
// while the API server does not answer. It asks the plugin and not the node's status: a volume that is detached now may be
// attached for a new pod, and must then be reported in use until it is unstaged.
func (rc *reconciler) settleAttachability(name v1.UniqueVolumeName) (done bool) {
	attached, exists := rc.actualStateOfWorld.GetAttachedVolume(name)
	if !exists {
		return true
	}
	plugin, err := rc.volumePluginMgr.FindAttachablePluginBySpec(attached.VolumeSpec)
	if err != nil {
		return false
	}
	rc.actualStateOfWorld.UpdateReconstructedVolumeAttachability(name, plugin != nil && rc.controllerAttachDetachEnabled)
	return true
}

// adoptBlockUser marks a pod's block volume as uncertain when the pod's link to it is gone.
func (rc *reconciler) adoptBlockUser(logger klog.Logger, plugin volume.VolumePlugin, staged unstick.Staged, uid types.UID) error {
	pod := volumetypes.UniquePodName(uid)
	if rc.actualStateOfWorld.VolumeExistsWithSpecName(pod, staged.Spec.Name()) {
		return nil
	}
	found, err := rc.reconstructVolume(podVolume{
		podName:        pod,
		volumeSpecName: staged.Spec.Name(),
		pluginName:     plugin.GetPluginName(),
		volumeMode:     v1.PersistentVolumeBlock,
	})
	if err != nil {
		return err
	}
	_, err = rc.actualStateOfWorld.CheckAndMarkVolumeAsUncertainViaReconstruction(operationexecutor.MarkVolumeOpts{
		PodName:           pod,
		PodUID:            uid,
		VolumeName:        found.volumeName,
		VolumeSpec:        found.volumeSpec,
		BlockVolumeMapper: found.blockVolumeMapper,
	})
	return err
}

// discardUnknownStaged removes the empty, unmounted staging directories whose volume cannot be identified. It must run
// before the first mount, which may want the same path.
func (rc *reconciler) discardUnknownStaged(logger klog.Logger, pluginName string) {
	plugin, ok := rc.findStagingPlugin(pluginName)
	if !ok {
		return
	}
	_, unknown := plugin.ListStaged()
	attached := rc.actualStateOfWorld.GetAttachedVolumes()
	for _, path := range unknown {
		// A pod's directory named this volume, so its metadata can be restored.
		if slices.ContainsFunc(attached, func(v cache.AttachedVolume) bool { return v.DeviceMountPath == path }) {
			continue
		}
		if err := plugin.DiscardStaged(path); err != nil {
			logger.Error(err, "Leaving a staged volume that could not be identified", "path", path)
		} else {
			logger.Info("Removed a bare staged directory that had no usable metadata", "path", path)
		}
	}
}
