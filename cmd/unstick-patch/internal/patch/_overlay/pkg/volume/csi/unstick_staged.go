package csi

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubernetes/pkg/volume/util/unstick"
)

var _ unstick.StagedLister = &csiPlugin{}

// ListStaged finds staged file systems and block volumes without entering them.
func (p *csiPlugin) ListStaged() (known []unstick.Staged, unknown []string) {
	base := p.host.GetPluginDir(CSIPluginName)
	blockBase := p.host.GetVolumeDevicePluginDir(CSIPluginName)
	for _, driver := range entryNames(base) {
		if filepath.Join(base, driver) == filepath.Clean(blockBase) {
			continue
		}
		for _, hash := range entryNames(filepath.Join(base, driver)) {
			path := filepath.Join(base, driver, hash, globalMountInGlobalPath)
			if !isSHA256(hash) {
				continue // not the kubelet's: some drivers keep their own state here
			}
			if staged, ok := p.stagedFileSystem(path); ok {
				known = append(known, staged)
			} else {
				unknown = append(unknown, path)
			}
		}
	}
	for _, name := range entryNames(blockBase) {
		if staged, ok := p.stagedBlock(name); ok {
			known = append(known, staged)
		}
	}
	return known, unknown
}

func (p *csiPlugin) stagedFileSystem(path string) (unstick.Staged, bool) {
	dir := filepath.Dir(path)
	found, err := p.ConstructVolumeSpec(filepath.Base(dir), dir)
	if err != nil {
		return unstick.Staged{}, false
	}
	if expected, err := makeDeviceMountPath(p, found.Spec); err != nil || expected != path {
		return unstick.Staged{}, false
	}
	// The metadata has no PersistentVolume's name, and unstaging needs none but for the log.
	found.Spec.PersistentVolume.Name = filepath.Base(dir)
	return unstick.Staged{Spec: found.Spec, Path: path, SELinuxContext: found.SELinuxMountContext}, true
}

func (p *csiPlugin) stagedBlock(name string) (unstick.Staged, bool) {
	path := getVolumeDevicePluginDir(name, p.host)
	spec, err := p.ConstructBlockVolumeSpec("", name, path)
	if err != nil || spec.Name() != name {
		return unstick.Staged{}, false
	}
	// The pod's own link is the first thing that unmapping removes, before the driver is called.
	mapper := csiBlockMapper{plugin: p, specName: name}
	users := append(entryNames(mapper.getPublishDir()), entryNames(path)...)
	slices.Sort(users)
	staged := unstick.Staged{Spec: spec, Path: path}
	for _, uid := range slices.Compact(users) {
		staged.BlockUsers = append(staged.BlockUsers, types.UID(uid))
	}
	return staged, true
}

// DiscardStaged removes a staging directory that has no usable metadata. It uses rmdir, so the kernel refuses one that is
// mounted or holds files.
func (p *csiPlugin) DiscardStaged(path string) error {
	dir := filepath.Dir(path)
	// Metadata that is only unreadable for now may still lead to the driver.
	if id, err := readIdentity(dir); err != nil || id.known() {
		return errors.Join(errors.New("its metadata may still be of use"), err)
	}
	if err := syscall.Rmdir(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return os.NewSyscallError("rmdir", err)
	}
	return removeMetadataAndDir(dir)
}

// entryNames lists dir. What cannot be listed is left as it is, which is safe.
func entryNames(dir string) []string {
	entries, _ := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

func isSHA256(name string) bool {
	sum, err := hex.DecodeString(name)
	return err == nil && len(sum) == sha256.Size
}
