package layout

import (
	"path"
	"strings"
)

// IsStagedAt reports whether a clean path is where a volume is staged for the node, or one level down, as Ceph has it.
func IsStagedAt(point string) bool {
	for rest := point; ; {
		i := strings.Index(rest, "/"+InTreeVendor+"/")
		if i < 0 {
			return false
		}
		if rest = rest[i+1:]; isStagingPoint(rest) || isCSIStage(path.Dir(rest)) {
			return true
		}
	}
}

// IsBeyondAPodsVolume reports whether a clean path lies in a pod's directory, and is not where a driver mounts a volume.
// A workload may have made what is there.
func IsBeyondAPodsVolume(point string) bool {
	parts := strings.Split(point, "/")
	for i, part := range parts {
		if part != PodsDir || len(parts) <= i+2 || !LeadsToVolumes(parts[i+2]) {
			continue
		}
		if role := RoleOf(strings.Join(parts[i+2:], "/")); role != OnPersistent && role != BesideCSI {
			return true
		}
	}
	return false
}
