package kubelet

import (
	"path/filepath"

	"k8s.io/kubernetes/pkg/volume/util/unstick"
)

// absoluteRoot cleans --root-dir, which may be relative. The library tears down only absolute paths.
func absoluteRoot(dir string) string {
	if absolute, err := filepath.Abs(dir); err == nil && unstick.Enabled {
		return absolute
	}
	return filepath.Clean(dir)
}
