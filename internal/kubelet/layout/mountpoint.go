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

// isPodMountPoint takes the elements of a path within a pod's directory.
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

// isStagingPoint takes a path within the plugins directory.
func isStagingPoint(point string) bool {
	dirs := []string{point, path.Dir(point), csiBlockDir + "/" + path.Base(point)}
	return slices.ContainsFunc(Stagings, func(s Staging) bool {
		return slices.ContainsFunc(dirs, func(dir string) bool {
			// A directory of map files holds the mounts of several pods.
			return s.Matches(dir) && s.Paths(dir).Point == point && s.Paths(dir).Maps != point
		})
	}) || isCSIStage(point)
}

// isCSIStage asks for no hash, since the mount point's own name leaves no doubt.
func isCSIStage(point string) bool {
	matches, _ := path.Match(CSIPlugin+"/*/*/"+CSIStageName, point) // the pattern is a constant
	return matches || strings.HasPrefix(point, csiByNameDir+"/") && path.Base(point) == CSIStageName && path.Dir(point) != csiByNameDir
}
