package mountutil

import (
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/engine"
)

// PathExists reports whether path exists. On a broken mount it returns true and an error that IsCorruptedMnt
// accepts. A slow or hung mount point gives true, after 2 s. For a path inside one it waits 20 s, and then
// returns true and an error that wraps context.DeadlineExceeded.
func PathExists(path string) (bool, error) { return mounter.PathExists(engine.Default(), path) }

// Exists reports whether path names a directory entry. It neither enters nor waits for a mount there,
// and does not follow a symlink.
func Exists(path string) (bool, error) { return mounter.Exists(engine.Default(), path) }

// ListProcMounts reads a file in the format of /proc/mounts, and decodes its escapes.
func ListProcMounts(mountFilePath string) ([]MountPoint, error) {
	return mounter.ListProcMounts(mountFilePath)
}

// ParseMountInfo reads a file in the format of /proc/PID/mountinfo, and decodes its escapes.
func ParseMountInfo(filename string) ([]MountInfo, error) { return mounter.ParseMountInfo(filename) }

// SearchMountPoints returns the other mount points, in a mountinfo file, that show the directory hostSource.
func SearchMountPoints(hostSource, mountInfoPath string) ([]string, error) {
	return mounter.SearchMountPoints(hostSource, mountInfoPath)
}

// GetDeviceNameFromMount returns the device that is mounted at mountPath, and how many mounts that device has.
func GetDeviceNameFromMount(m Interface, mountPath string) (string, int, error) {
	points, err := m.List()
	if err != nil {
		return "", 0, err
	}
	if resolved, err := mounter.Resolve(engine.Default(), mountPath); err == nil {
		mountPath = resolved
	}
	for _, point := range points {
		if point.Path == mountPath {
			return point.Device, countMounts(points, point.Device), nil
		}
	}
	return "", 0, nil
}

func countMounts(points []mount.MountPoint, device string) (count int) {
	for _, point := range points {
		if point.Device == device {
			count++
		}
	}
	return count
}
