package mountutil

import mount "k8s.io/mount-utils"

// ListVolumesOnDisk returns the IDs of a disk's volumes.
func ListVolumesOnDisk(diskID string) (volumeIDs []string, err error) {
	return mount.ListVolumesOnDisk(diskID)
}

// NormalizeWindowsPath gives a path backslashes and a drive letter.
func NormalizeWindowsPath(path string) string { return mount.NormalizeWindowsPath(path) }

// ValidateDiskNumber refuses a disk number that is no number.
func ValidateDiskNumber(disk string) error { return mount.ValidateDiskNumber(disk) }
