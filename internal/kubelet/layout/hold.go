package layout

import "strings"

// The node agent's entries in a volume's directory under SubPathsDir. They are a stored format.
// No container's directory can have such a name, since a container's name has no dot.
const (
	// HoldFile keeps a stock kubelet from tearing the volume down: it fails to remove the directory, and stops there.
	HoldFile = "unstick.hold"
	// WatchDir is an empty directory, which that attempt removes. Its absence thus shows that the kubelet wants the volume gone.
	// It sorts before any container's name, so the kubelet removes it before a busy subPath can stop the attempt.
	WatchDir = ".unstick.watch"
	// GuardDir has what an agent that is uninstalled leaves in place of a hold.
	GuardDir = "unstick.guard"
)

// EphemeralVolumeOf takes a path within a pod's directory, and returns the directory of the ephemeral volume that it is
// at or in. It returns "" for any other path.
func EphemeralVolumeOf(rel string) string {
	parts := strings.SplitN(rel, "/", 4)
	if len(parts) < 3 || parts[0] != VolumesDir || !IsEphemeral(Unescape(parts[1])) {
		return ""
	}
	return strings.Join(parts[:3], "/")
}

// InRewrittenDir reports whether a path in a pod's directory is at or in the "..TIMESTAMP" directory that has the data of
// a secret, configMap, projected or downward API volume. Whenever that directory differs from what it should hold, the
// kubelet writes a new one and deletes the old one recursively.
func InRewrittenDir(path string) bool {
	_, rel, _ := strings.Cut(path, "/"+VolumesDir+"/"+InTreeVendor+"~")
	parts := strings.SplitN(rel, "/", 3)
	plugin := InTreeVendor + "/" + parts[0]
	return len(parts) == 3 && strings.HasPrefix(parts[2], "..") && (AlwaysInMemory(plugin) || plugin == configMapPlugin)
}

// EphemeralDirsOf returns each directory, within a pod's, that an ephemeral volume of that name could have.
func EphemeralDirsOf(volume string) []string {
	var dirs []string
	for plugin := range ephemeralPlugins {
		dirs = append(dirs, VolumesDir+"/"+Escape(plugin)+"/"+volume)
	}
	return dirs
}
