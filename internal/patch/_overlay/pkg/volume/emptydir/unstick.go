package emptydir

import "k8s.io/kubernetes/pkg/volume/util/unstick"

// tearDownAnyMedium never enters a mount on dir, which may be hung or somebody else's.
func (ed *emptyDir) tearDownAnyMedium(dir string) error {
	// Only a bare directory can have a quota of ours to clear.
	if bare, err := ed.mounter.IsLikelyNotMountPoint(dir); err == nil && bare {
		return ed.teardownDefault(dir)
	}
	return unstick.RemoveEmptyDir(ed.mounter, dir)
}
