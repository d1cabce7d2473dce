package emptydir

import (
	v1 "k8s.io/api/core/v1"
	volumeutil "k8s.io/kubernetes/pkg/volume/util"
	"k8s.io/kubernetes/pkg/volume/util/unstick"
	"k8s.io/kubernetes/pkg/volume/util/unstickio"
)

// tearDownAnyMedium removes an emptyDir, on disk or in memory. It never enters a mount on dir, which may be hung or
// somebody else's.
func (ed *emptyDir) tearDownAnyMedium(dir string) error {
	// Only a directory with no mount on it can have a quota, which Kubernetes' own teardown clears.
	if bare, err := ed.mounter.IsLikelyNotMountPoint(dir); err == nil && bare {
		return ed.teardownDefault(dir)
	}
	return unstick.RemoveEmptyDir(ed.mounter, dir)
}

// reach fails if a hung mount covers the emptyDir, in which set-up would otherwise block.
func (ed *emptyDir) reach(dir string) error {
	if ed.medium == v1.StorageMediumMemory && volumeutil.IsReady(ed.getMetaDir()) {
		return nil // set-up does not look into it
	}
	return unstickio.Reach(dir)
}
