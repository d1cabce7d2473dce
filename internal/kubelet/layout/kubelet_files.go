package layout

import (
	"path"
	"slices"
	"strings"
)

// ownDirs are the directories in the root where the kubelet, or its installer, keeps what is no volume's.
var ownDirs = []string{
	RegistryDir, ResourcesDir, "checkpoints", "config.d", "device-plugins", "image_manager", "kubelet.conf.d", "pki",
	"plugin-containers", "seccomp", "volume-plugins", "volumeplugins",
}

// IsOwnDir reports whether a directory in the root holds only the kubelet's state and settings.
func IsOwnDir(name string) bool { return slices.Contains(ownDirs, name) }

// IsMetadata reports whether a file, given within the root, only says how a volume was mounted.
func IsMetadata(file string) bool {
	name := path.Base(file)
	return strings.HasPrefix(file, PluginsDir+"/"+InTreeVendor+"/") &&
		(name == CSIMetadata || name == StagedMetadata[ISCSIPlugin] || name == StagedMetadata[CSIPlugin])
}
