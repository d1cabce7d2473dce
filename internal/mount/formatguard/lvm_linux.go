package formatguard

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/blockdev"
)

// isLogicalVolume reports whether LVM made the device. lvcreate zeroes only the start of the extents that it reuses,
// so a new volume often looks like a damaged one.
func isLogicalVolume(device string) bool {
	var st unix.Stat_t
	return unix.Stat(device, &st) == nil && strings.HasPrefix(blockdev.Attribute(st.Rdev, "dm/uuid"), "LVM-")
}
