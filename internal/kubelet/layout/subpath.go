package layout

import (
	"path"
	"strconv"
	"strings"
)

// StaleMark follows the index in the name of a subPath's mount point that was renamed to make way for a new one.
const StaleMark = ".stale-"

// SubPathsOf returns the directory, within a pod's, of one volume's subPaths. The kubelet does not escape the volume's
// name here, so a name with slashes makes several levels. A migrated inline Azure disk has one, such as
// "/subscriptions/…/disks/d". The caller must refuse a name with "..".
func SubPathsOf(volume string) string { return path.Join(SubPathsDir, volume) }

// SubPathTarget returns a subPath's mount point, within a pod's directory.
func SubPathTarget(volume, container string, index int) string {
	return path.Join(SubPathsOf(volume), container, strconv.Itoa(index))
}

// IsSubPathIndex reports whether name can be the last element of a subPath's mount point.
func IsSubPathIndex(name string) bool {
	index, _, _ := strings.Cut(name, StaleMark)
	return index != "" && strings.Trim(index, "0123456789") == ""
}
