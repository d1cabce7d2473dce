package layout

import "strings"

// Role is what the layout makes of a path in a pod's directory.
type Role int

// The roles. "On" is the volume's own path, and "In" any path beneath it.
const (
	// Outside is in no pod's directory.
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

// DeepestSubPath bounds that depth for any name: escaped, it has to fit into the 255 bytes of a file name.
const DeepestSubPath = SubPathDepth + 255/2

// levels says how many levels of the kubelet's own directories lie under each directory that leads to persistent data.
var levels = map[string]int{VolumesDir: 1, SubPathsDir: SubPathDepth - 1, DevicesDir: 1}

// LeadsToVolumes reports whether an entry of a pod's directory can have persistent data beneath it.
func LeadsToVolumes(name string) bool { return levels[name] > 0 }

// RoleOf takes a path within a pod's directory, without a leading slash. The path alone does not tell a subPath of a
// volume with slashes in its name from a path inside another subPath, so both are InPersistent.
func RoleOf(rel string) Role {
	parts := strings.SplitN(rel, "/", 6)
	below := len(parts) - levels[parts[0]] - 2
	switch {
	case rel == "", LeadsToVolumes(parts[0]) && below < 0:
		return OnLayout
	case !LeadsToVolumes(parts[0]):
		return InEphemeral
	case parts[0] == SubPathsDir && below == 0:
		return OnSubPath
	case parts[0] != VolumesDir:
		return InPersistent
	}
	switch plugin := Unescape(parts[1]); {
	case IsEphemeral(plugin) && below == 0:
		return OnEphemeral
	case IsEphemeral(plugin):
		return InEphemeral
	case plugin == CSIPlugin && below == 0:
		return OnLayout
	case plugin == CSIPlugin && parts[3] != CSIMountName:
		return BesideCSI
	case plugin == CSIPlugin && below == 1, below == 0:
		return OnPersistent
	}
	return InPersistent
}
