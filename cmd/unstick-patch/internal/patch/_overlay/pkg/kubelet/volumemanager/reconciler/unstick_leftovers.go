package reconciler

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/unstick/unstick/mountutil"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/volume/util/unstick"
	utilstrings "k8s.io/utils/strings"
)

const (
	csiPluginName   = "kubernetes.io/csi"
	localPluginName = "kubernetes.io/local-volume"

	leftoverLookInterval = time.Second
	firstLeftoverRetry   = 2 * time.Second
	lastLeftoverRetry    = 2 * time.Minute
)

// leftovers holds the volumes that were on disk when the kubelet started, and that reconstruction could not put into the
// actual state of the world. Only the reconciler's goroutine uses it.
type leftovers struct {
	volumes []*leftoverVolume
	// adoptCSILater is set while a pod's leftover CSI volume may still be bound from a staged one. Staged volumes are only
	// adopted after that, so that none is unstaged before it is unpublished.
	adoptCSILater bool
	// adopted holds the staged volumes that were added to the actual state, until their plugin has said whether they are
	// attachable.
	adopted []v1.UniqueVolumeName
}

// leftoverVolume is a pod's volume that stays uncertain until its plugin has removed it.
type leftoverVolume struct {
	podVolume
	releasePod func()
	delay      time.Duration // zero until the first attempt

	nextLook, nextAttempt time.Time
}

// reconstructWithLeftovers runs Kubernetes' reconstruction, and then takes charge of the volumes that it missed.
func (rc *reconciler) reconstructWithLeftovers(logger klog.Logger) {
	rc.reconstructVolumes(logger)
	if !unstick.Enabled {
		return
	}
	for _, failed := range rc.volumesFailedReconstruction {
		// Only a file system of a known plugin can be torn down from here. The rest is left to the removal of orphaned pods.
		if _, err := rc.volumePluginMgr.FindPluginByName(failed.pluginName); err == nil && failed.volumeMode == v1.PersistentVolumeFilesystem {
			leftover := &leftoverVolume{podVolume: failed, releasePod: unstick.HoldPod(types.UID(failed.podName))}
			rc.leftovers.volumes = append(rc.leftovers.volumes, leftover)
		}
	}
	rc.volumesFailedReconstruction = slices.DeleteFunc(rc.volumesFailedReconstruction, func(failed podVolume) bool {
		return slices.ContainsFunc(rc.leftovers.volumes, func(kept *leftoverVolume) bool { return kept.podVolume == failed })
	})

	rc.discardUnknownStaged(logger, csiPluginName)
	rc.discardUnknownStaged(logger, localPluginName)
	rc.adoptStaged(logger, localPluginName)
	rc.leftovers.adoptCSILater = slices.ContainsFunc(rc.leftovers.volumes, (*leftoverVolume).isCSI)
	if !rc.leftovers.adoptCSILater {
		rc.adoptStaged(logger, csiPluginName)
	}
}

// cleanLeftovers tears down each leftover that no pod wants, for as long as it
// takes. Kubernetes tries once, usually before the CSI drivers have registered.
func (rc *reconciler) cleanLeftovers(logger klog.Logger) {
	rc.cleanOrphanVolumes(logger)

	now := time.Now()
	rc.leftovers.volumes = slices.DeleteFunc(rc.leftovers.volumes, func(v *leftoverVolume) bool {
		// Teardown runs in the background and reports no result, so look at the disk more often than it is retried.
		if now.Before(v.nextLook) {
			return false
		}
		v.nextLook = now.Add(leftoverLookInterval)
		if !v.onDisk() {
			v.releasePod()
			return true
		}
		if now.Before(v.nextAttempt) || rc.isManaged(v) {
			return false
		}
		rc.cleanupMounts(logger, v.podVolume)
		v.delay = min(max(2*v.delay, firstLeftoverRetry), lastLeftoverRetry)
		v.nextAttempt = now.Add(v.delay)
		return false
	})

	if rc.leftovers.adoptCSILater && !slices.ContainsFunc(rc.leftovers.volumes, func(v *leftoverVolume) bool { return v.isCSI() && !rc.isManaged(v) }) {
		rc.leftovers.adoptCSILater = false
		rc.adoptStaged(logger, csiPluginName)
	}
	rc.leftovers.adopted = slices.DeleteFunc(rc.leftovers.adopted, rc.settleAttachability)
}

// isManaged reports whether the ordinary reconciliation is responsible for the volume just now.
func (rc *reconciler) isManaged(v *leftoverVolume) bool {
	// The name is a directory's, and a migrated inline volume's own name can have a slash.
	return slices.ContainsFunc([]string{v.volumeSpecName, utilstrings.UnescapeQualifiedName(v.volumeSpecName)}, func(name string) bool {
		return rc.desiredStateOfWorld.VolumeExistsWithSpecName(v.podName, name) ||
			rc.actualStateOfWorld.VolumeExistsWithSpecName(v.podName, name)
	})
}

func (v *leftoverVolume) isCSI() bool { return v.pluginName == csiPluginName }

// onDisk reports whether there may still be something to tear down.
func (v *leftoverVolume) onDisk() bool {
	paths := []string{v.volumePath}
	if v.isCSI() && v.delay > 0 {
		// Teardown keeps a directory in which the driver left files of its own.
		paths = []string{filepath.Join(v.volumePath, "mount"), filepath.Join(v.volumePath, "vol_data.json")}
	}
	return slices.ContainsFunc(paths, func(path string) bool {
		exists, err := mountutil.Exists(path)
		return exists || err != nil
	})
}
