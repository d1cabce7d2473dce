package layout

import "strings"

// Role says what a path in a pod's directory is for, going by the kubelet's layout.
type Role int

// The roles. "On" is the volume's own path, and "In" any path beneath it.
const (
	// Outside is a path that is in no pod's directory.
	Outside Role = iota
	OnPersistent
	OnEphemeral
	OnSubPath
	// InEphemeral is anywhere in the pod's own files.
	InEphemeral
	InPersistent
	// BesideCSI is in a CSI volume's directory, where a driver may have mounts of its own.
	BesideCSI
	// OnLayout is one of the kubelet's own directories.
	OnLayout
)

// ExpectsMount reports whether the kubelet or a driver mounts something there.
func (r Role) ExpectsMount() bool {
	return r == OnPersistent || r == OnEphemeral || r == OnSubPath || r == BesideCSI
}

// IsEphemeral reports whether the files there are the pod's own.
func (r Role) IsEphemeral() bool { return r == OnEphemeral || r == InEphemeral }

// SubPathDepth is how far a subPath's mount point lies beneath SubPathsDir, if the volume's name has no slash.
const SubPathDepth = 3

// DeepestSubPath is the greatest such depth. A volume's name may have slashes, but escaped it has to fit into 255 bytes.
const DeepestSubPath = SubPathDepth + 255/2

// layoutLevels has the entries of a pod's directory that lead to volumes. For each it gives the levels of the kubelet's
// own directories between that entry and a volume, such as the one for the plugin.
var layoutLevels = map[string]int{VolumesDir: 1, SubPathsDir: SubPathDepth - 1, DevicesDir: 1}

// LeadsToVolumes reports whether an entry of a pod's directory can have persistent data beneath it.
func LeadsToVolumes(name string) bool { return layoutLevels[name] > 0 }

// RoleOf returns the role of a path within a pod's directory, given without a leading slash. If a volume's name has
// slashes, its subPath looks like a path inside another subPath, so it is InPersistent as such a path is.
func RoleOf(rel string) Role {
	parts := strings.SplitN(rel, "/", 6)
	// depthInVolume is 0 for a volume's or a subPath's own directory, and negative for the kubelet's directories above that.
	depthInVolume := len(parts) - layoutLevels[parts[0]] - 2
	switch {
	case rel == "", LeadsToVolumes(parts[0]) && depthInVolume < 0:
		return OnLayout
	case !LeadsToVolumes(parts[0]):
		return InEphemeral
	case parts[0] == SubPathsDir && depthInVolume == 0:
		return OnSubPath
	case parts[0] != VolumesDir:
		return InPersistent
	}
	switch plugin := Unescape(parts[1]); {
	case IsEphemeral(plugin) && depthInVolume == 0:
		return OnEphemeral
	case IsEphemeral(plugin):
		return InEphemeral
	case plugin == CSIPlugin && depthInVolume == 0:
		return OnLayout
	case plugin == CSIPlugin && parts[3] != CSIMountName:
		return BesideCSI
	case plugin == CSIPlugin && depthInVolume == 1, depthInVolume == 0:
		return OnPersistent
	}
	return InPersistent
}
