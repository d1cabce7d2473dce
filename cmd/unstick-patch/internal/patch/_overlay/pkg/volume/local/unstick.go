package local

import (
	"os"
	"path/filepath"
	"syscall"

	"k8s.io/kubernetes/pkg/volume/util/unstick"
)

var _ unstick.StagedLister = &localVolumePlugin{}

// ListStaged finds the directories where file systems on local block devices are staged.
func (plugin *localVolumePlugin) ListStaged() (known []unstick.Staged, unknown []string) {
	base := plugin.generateBlockDeviceBaseGlobalPath()
	entries, _ := os.ReadDir(base) // missing until the first such volume is used
	for _, entry := range entries {
		path := filepath.Join(base, entry.Name())
		if found, err := plugin.ConstructVolumeSpec(entry.Name(), path); err == nil {
			known = append(known, unstick.Staged{Spec: found.Spec, Path: path})
		} else {
			unknown = append(unknown, path)
		}
	}
	return known, unknown
}

// DiscardStaged removes a staging directory. It uses rmdir, so the kernel refuses one that is mounted or holds files.
func (plugin *localVolumePlugin) DiscardStaged(path string) error {
	return os.NewSyscallError("rmdir", syscall.Rmdir(path))
}
