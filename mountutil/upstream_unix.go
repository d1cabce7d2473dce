//go:build !linux && !windows

package mountutil

import mount "k8s.io/mount-utils"

// MountInfo is one line of /proc/PID/mountinfo.
type MountInfo = mount.MountInfo

// ParseMountInfo reads a file in the format of /proc/PID/mountinfo.
func ParseMountInfo(filename string) ([]MountInfo, error) { return mount.ParseMountInfo(filename) }

// IsMountPoint is upstream's, which on this system does not ask the embedded Interface.
func (m *SafeFormatAndMount) IsMountPoint(file string) (bool, error) {
	return m.guarded().IsMountPoint(file)
}
