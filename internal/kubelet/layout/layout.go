// Package layout knows the names of the kubelet's directories. It only works on strings, and never looks at a disk.
//
//	pods/UID/volumes/PLUGIN/VOLUME                      a volume's mount point, or its files
//	pods/UID/volumes/kubernetes.io~csi/VOLUME/mount     the same for CSI, beside vol_data.json
//	pods/UID/volume-subpaths/VOLUME/CONTAINER/INDEX     a subPath; here VOLUME keeps its slashes
//	pods/UID/volumeDevices/PLUGIN/VOLUME                a link to a block volume's device
//	plugins/PLUGIN/…                                    staged mounts and map files: see Stagings
//	plugins_registry/                                   the sockets by which drivers announce themselves
package layout

import "strings"

// The directories in the kubelet's root.
const (
	PodsDir     = "pods"
	PluginsDir  = "plugins"
	RegistryDir = "plugins_registry"
)

// The entries of a pod's directory.
const (
	VolumesDir  = "volumes"
	SubPathsDir = "volume-subpaths"
	// DevicesDir is also the name of a plugin's directory for block volumes.
	DevicesDir = "volumeDevices"
	HostsFile  = "etc-hosts"
	// ContainersDir has the termination log of each container that was started.
	ContainersDir = "containers"
)

// InTreeVendor starts the name of each plugin that is built into the kubelet.
const InTreeVendor = "kubernetes.io"

// The plugins that have a layout of their own.
const (
	EmptyDirPlugin = "kubernetes.io/empty-dir"
	CSIPlugin      = "kubernetes.io/csi"
	ISCSIPlugin    = "kubernetes.io/iscsi"
	FCPlugin       = "kubernetes.io/fc"
	LocalPlugin    = "kubernetes.io/local-volume"
	FlexPlugin     = "kubernetes.io/flexvolume"

	configMapPlugin = "kubernetes.io/configmap"
)

// The entries of a volume's directory.
const (
	CSIMountName = "mount"
	CSIStageName = "globalmount"
	// CSIMetadata tells the kubelet how to call the volume's driver.
	CSIMetadata = "vol_data.json"
)

// StagedMetadata names, for each plugin, the metadata file that may lie in a staging directory and is not the volume's
// data. The one for CSI is written by Ceph's RBD driver.
var StagedMetadata = map[string]string{ISCSIPlugin: "iscsi.json", CSIPlugin: "image-meta.json"}

// ephemeralPlugins has a key for each plugin whose files are the pod's own. The value says whether its volumes always have
// a tmpfs.
var ephemeralPlugins = map[string]bool{
	EmptyDirPlugin:               false,
	configMapPlugin:              false,
	"kubernetes.io/git-repo":     false,
	"kubernetes.io/secret":       true,
	ProjectedPlugin:              true,
	"kubernetes.io/downward-api": true,
}

// IsEphemeral reports whether a plugin's files are the pod's own. An unknown plugin counts as persistent.
func IsEphemeral(plugin string) bool {
	_, ephemeral := ephemeralPlugins[plugin]
	return ephemeral
}

// IsInTree reports whether a plugin is built into the kubelet. A flexVolume driver is not: its directory has its vendor's
// name.
func IsInTree(plugin string) bool { return strings.HasPrefix(plugin, InTreeVendor+"/") }

// AlwaysInMemory reports whether the kubelet mounts a tmpfs for each volume of a plugin.
func AlwaysInMemory(plugin string) bool { return ephemeralPlugins[plugin] }

// Escape returns the directory's name for a plugin or a volume whose own name has slashes.
func Escape(name string) string { return strings.ReplaceAll(name, "/", "~") }

// Unescape is the reverse of Escape.
func Unescape(dirName string) string { return strings.ReplaceAll(dirName, "~", "/") }
