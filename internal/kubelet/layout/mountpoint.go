package layout

import (
	"path"
	"slices"
	"strings"
)

// IsVolumeMountPoint reports whether a clean path is where the kubelet has one volume mounted: for a pod, for a subPath,
// or staged for the node. What is mounted beneath such a path belongs to that volume, and is not another one.
// The kubelet's root can be anywhere, so only the end of the path counts.
func IsVolumeMountPoint(path string) bool {
	parts := strings.Split(path, "/")
	for i, part := range parts {
		switch {
		case part == PodsDir && len(parts) > i+2 && isPodMountPoint(parts[i+2:]):
			return true
		// The plugins directory may be a link to a directory of another name.
		case part == InTreeVendor && isStagingPoint(strings.Join(parts[i:], "/")):
			return true
		}
	}
	return false
}

// isPodMountPoint reports whether a path within a pod's directory, split at its slashes, is a volume's or a subPath's
// mount point.
func isPodMountPoint(parts []string) bool {
	switch {
	case len(parts) < 3:
		return false
	case parts[0] == SubPathsDir:
		return len(parts) >= 4 && IsSubPathIndex(parts[len(parts)-1])
	case parts[0] != VolumesDir:
		return false
	case Unescape(parts[1]) == CSIPlugin:
		return len(parts) == 4 && parts[3] == CSIMountName
	}
	return len(parts) == 3
}

// isStagingPoint reports whether a path within the plugins directory is where some plugin stages one volume.
func isStagingPoint(point string) bool {
	// The volume's directory is the path itself, its parent or, for a CSI block volume, a directory of the same name elsewhere.
	dirs := []string{point, path.Dir(point), csiBlockDir + "/" + path.Base(point)}
	return slices.ContainsFunc(Stagings, func(s Staging) bool {
		return slices.ContainsFunc(dirs, func(dir string) bool {
			// A directory of map files holds the mounts of several pods.
			return s.Matches(dir) && s.Paths(dir).Point == point && s.Paths(dir).Maps != point
		})
	}) || isCSIStage(point)
}

// isCSIStage reports whether a path within the plugins directory is a CSI volume's globalmount. That name leaves no doubt,
// so its directory need not be named by a hash.
func isCSIStage(point string) bool {
	matches, _ := path.Match(CSIPlugin+"/*/*/"+CSIStageName, point) // the pattern is a constant
	return matches || strings.HasPrefix(point, csiByNameDir+"/") && path.Base(point) == CSIStageName && path.Dir(point) != csiByNameDir
}

// IsStagedAt reports whether a clean path is where a volume is staged for the node. One level below a CSI staging path
// counts too, since Ceph's driver mounts there.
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

// IsBeyondAPodsVolume reports whether a clean path lies among a pod's volumes or subPaths, but is not where a plugin or a
// driver mounts a persistent volume. The pod itself may have made what is there, so a symlink cannot be trusted.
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

// StagingPointOf returns the staging path that a clean path is, or lies in. It is "" if there is none.
// The kubelet's root can be anywhere, so only the end of the path counts.
func StagingPointOf(inside string) string {
	for point := inside; strings.Contains(point, "/"+InTreeVendor+"/"); point = path.Dir(point) {
		if isStagingPoint(point[strings.LastIndex(point, "/"+InTreeVendor+"/")+1:]) {
			return point
		}
	}
	return ""
}

// KubeletsDirOf returns the directory above a CSI driver's target that the kubelet has made before it calls the driver:
// the pod's, or the CSI plugin's. It is "" for a path that is not the kubelet's.
func KubeletsDirOf(target string) string {
	if pod, _, found := strings.Cut(target, "/"+VolumesDir+"/"+Escape(CSIPlugin)+"/"); found && path.Base(path.Dir(pod)) == PodsDir {
		return pod
	}
	if plugins, _, found := strings.Cut(target, "/"+CSIPlugin+"/"); found {
		return plugins + "/" + CSIPlugin
	}
	return ""
}
