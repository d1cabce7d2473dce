package unmount

import (
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

// HoldsOnlyDirectories reports whether a removal would find no file, and no mount, at or in the directory.
func HoldsOnlyDirectories(e dirfd.Entry) bool {
	return eachBeneath(e, deepestEmptyTree, func(dirfd.Entry) error { return nil }) == nil
}

// ClearDirectories empties a directory that HoldsOnlyDirectories. It leaves any other as it is, with report.ErrNotEmpty.
func ClearDirectories(e dirfd.Entry) error {
	if !HoldsOnlyDirectories(e) {
		return report.ErrNotEmpty
	}
	_ = removeEmptyDirectories(e) // it also fails if there was nothing to remove, so the look below decides
	if eachBeneath(e, 1, func(dirfd.Entry) error { return nil }) != nil {
		return report.ErrNotEmpty
	}
	return nil
}
