package reconstruct

import (
	"slices"
	"strings"
)

// The kubelet's names. In a pod's directory a plugin's name has "~" for "/".
const (
	volumesDir  = "volumes"
	subPathsDir = "volume-subpaths"
	devicesDir  = "volumeDevices"

	csiPlugin    = "kubernetes.io/csi"
	iscsiPlugin  = "kubernetes.io/iscsi"
	fcPlugin     = "kubernetes.io/fc"
	localPlugin  = "kubernetes.io/local-volume"
	csiMountName = "mount"
	csiStageName = "globalmount"

	csiBlockDir   = csiPlugin + "/" + devicesDir
	localBlockDir = "kubernetes.io~local-volume/" + devicesDir
)

// layoutDepth says how many levels of the kubelet's own directories lie under each directory that leads to
// persistent data. Those are only ever removed with rmdir.
var layoutDepth = map[string]int{volumesDir: 1, subPathsDir: 2, devicesDir: 1}

// ephemeralPlugins are those whose files are the pod's own, and says of each whether it always has a tmpfs.
// Any other plugin counts as persistent.
var ephemeralPlugins = map[string]bool{
	"kubernetes.io/empty-dir":    false,
	"kubernetes.io/configmap":    false,
	"kubernetes.io/git-repo":     false,
	"kubernetes.io/secret":       true,
	"kubernetes.io/projected":    true,
	"kubernetes.io/downward-api": true,
}

func isEphemeral(plugin string) bool {
	_, ephemeral := ephemeralPlugins[plugin]
	return ephemeral
}

func pluginOf(dirName string) string { return strings.ReplaceAll(dirName, "~", "/") }

// role is what the layout makes of a mount point in a pod's directory.
type role int

const (
	onPersistent role = iota
	onEphemeral
	onSubPath
	// inEphemeral is anywhere in the pod's own files.
	inEphemeral
	inPersistent
	// besideCSI is in a CSI volume's directory, where a driver may have mounts of its own.
	besideCSI
	// onLayout covers the kubelet's directories.
	onLayout
)

func (r role) expected() bool {
	return slices.Contains([]role{onPersistent, onEphemeral, onSubPath, besideCSI}, r)
}

func (r role) ephemeral() bool { return r == onEphemeral || r == inEphemeral }

// roleOf takes a path within a pod's directory, without a leading slash.
func roleOf(rel string) role {
	parts := strings.SplitN(rel, "/", 6)
	depth, inLayout := layoutDepth[parts[0]]
	below := len(parts) - depth - 2
	switch {
	case rel == "", inLayout && below < 0:
		return onLayout
	case !inLayout:
		return inEphemeral
	case parts[0] == subPathsDir && below == 0:
		return onSubPath
	case parts[0] != volumesDir:
		return inPersistent
	}
	switch plugin := pluginOf(parts[1]); {
	case isEphemeral(plugin) && below == 0:
		return onEphemeral
	case isEphemeral(plugin):
		return inEphemeral
	case plugin == csiPlugin && below == 0:
		return onLayout
	case plugin == csiPlugin && parts[3] != csiMountName:
		return besideCSI
	case plugin == csiPlugin && below == 1, below == 0:
		return onPersistent
	}
	return inPersistent
}
