package formatguard

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/mount/mounter"
)

// isLogicalVolume reports whether LVM made the device. lvcreate zeroes only the start of the extents that it reuses,
// so a new volume often looks like a damaged one.
func isLogicalVolume(device string) bool {
	var st unix.Stat_t
	return unix.Stat(device, &st) == nil && strings.HasPrefix(mounter.DeviceAttribute(st.Rdev, "dm/uuid"), "LVM-")
}
