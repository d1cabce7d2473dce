package health

import (
	"slices"

	"github.com/unstick/unstick/internal/sys/mounttable"
)

// An overlay is read-only if it has no upper directory, and never turns so later.
var readOnlyByNature = []string{"cramfs", "erofs", "iso9660", "overlay", "romfs", "squashfs"}

// ReadOnlyAfterErrors says why a file system has stopped taking writes under a writable mount, or returns "".
// m must come from the table, which has the options. From Linux 6.15 ext4 stays rw, and adds emergency_ro.
func ReadOnlyAfterErrors(m *mounttable.Mount) string {
	super := mounttable.SplitOptions(m.SuperOptions)
	stopped := slices.Contains(super, "ro") || slices.Contains(super, "emergency_ro")
	if !stopped || slices.Contains(mounttable.SplitOptions(m.Options), "ro") || slices.Contains(readOnlyByNature, m.Type) {
		return ""
	}
	return m.String() + " has gone read-only under a writable mount, as it does after errors; see the kernel's log"
}
