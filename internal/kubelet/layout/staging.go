package layout

import (
	"crypto/sha256"
	"encoding/hex"
	"path"
	"strings"
)

const (
	csiBlockDir   = CSIPlugin + "/" + DevicesDir
	csiByNameDir  = CSIPlugin + "/pv"
	localStageDir = LocalPlugin + "/mounts"
	// Only here does a plugin escape its name in the plugins directory.
	localBlockDir = "kubernetes.io~local-volume/" + DevicesDir
)

// Staging is one way in which a plugin names the node-wide directory of a volume.
type Staging struct {
	Plugin string
	// Pattern is for path.Match, within the plugins directory.
	Pattern string
	Block   bool
	// Nests says that the last element is a volume's name with its slashes, and so may be several directories.
	Nests bool
}

// csiHashedStaging is the CSI layout since Kubernetes 1.24, in which a volume's directory is named by a hash of its
// handle. The pattern matches only such a hash, because some drivers keep their own state beside those directories.
var csiHashedStaging = Staging{Plugin: CSIPlugin, Pattern: CSIPlugin + "/*/" + strings.Repeat("[0-9a-f]", 2*sha256.Size)}

// Stagings lists the layouts of all the plugins that stage volumes.
var Stagings = []Staging{
	csiHashedStaging,
	{Plugin: CSIPlugin, Pattern: csiByNameDir + "/*", Nests: true},
	{Plugin: ISCSIPlugin, Pattern: ISCSIPlugin + "/iface-*/*"},
	{Plugin: FCPlugin, Pattern: FCPlugin + "/*"},
	{Plugin: LocalPlugin, Pattern: localStageDir + "/*"},
	{Plugin: FlexPlugin, Pattern: FlexPlugin + "/*/mounts/*"},
	{Plugin: FlexPlugin, Pattern: FlexPlugin + "/*/*/mounts/*"},
	{Plugin: CSIPlugin, Pattern: csiBlockDir + "/*", Block: true},
	{Plugin: ISCSIPlugin, Pattern: ISCSIPlugin + "/" + DevicesDir + "/iface-*/*", Block: true},
	{Plugin: FCPlugin, Pattern: FCPlugin + "/" + DevicesDir + "/*", Block: true},
	{Plugin: LocalPlugin, Pattern: localBlockDir + "/*", Block: true},
}

// Matches reports whether dir, within the plugins directory, is a volume's directory of this kind.
func (s Staging) Matches(dir string) bool {
	if matches, _ := path.Match(s.Pattern, dir); !matches { // the patterns are constants
		return false
	}
	// The patterns also match some fixed directories of the block volumes' layout.
	if s.Block {
		return dir != csiBlockDir+"/publish" && dir != csiBlockDir+"/staging"
	}
	return dir != FCPlugin+"/"+DevicesDir && path.Dir(dir) != csiBlockDir
}

// StagedPaths are the paths of one volume, within the plugins directory. Those that it lacks are empty.
type StagedPaths struct {
	// Point is where the volume is staged. For a block volume that is a directory with no mount, as a rule.
	Point string
	// Metadata is the directory of CSIMetadata.
	Metadata string
	// Maps is the directory of a block volume's map files, each of which is a bind of the device for one pod.
	// Published is the directory in which a CSI driver has put the device for each pod.
	// In both, each entry has a pod's UID for its name.
	Maps, Published string
}

// Paths returns the paths of the volume whose directory is dir, for which Matches must be true.
func (s Staging) Paths(dir string) StagedPaths {
	switch name := path.Base(dir); {
	case s.Block && s.Plugin == CSIPlugin:
		return StagedPaths{
			Point: csiBlockDir + "/staging/" + name, Metadata: CSIBlockMetadataDir(name),
			Maps: dir + "/dev", Published: csiBlockDir + "/publish/" + name,
		}
	case s.Block:
		return StagedPaths{Point: dir, Maps: dir}
	case s.Plugin == CSIPlugin:
		return StagedPaths{Point: dir + "/" + CSIStageName, Metadata: dir}
	}
	return StagedPaths{Point: dir}
}

// CSIStagedDir returns the directory, within the plugins directory, that holds a CSI volume's staged mount.
func CSIStagedDir(driver, handle string) string {
	sum := sha256.Sum256([]byte(handle))
	return CSIPlugin + "/" + driver + "/" + hex.EncodeToString(sum[:])
}

// IsHashedStagedDir reports whether CSIStagedDir could have returned dir.
func IsHashedStagedDir(dir string) bool { return csiHashedStaging.Matches(dir) }

// CSIBlockMetadataDir returns the directory, within the plugins directory, of a CSI block volume's CSIMetadata.
func CSIBlockMetadataDir(volume string) string { return csiBlockDir + "/" + volume + "/data" }

// StagedDirByName returns a volume's directory within the plugins directory, for the plugins that name it after the
// volume. For the others it returns "". For a CSI file system it returns the directory that kubelets before 1.24 used.
func StagedDirByName(plugin, volume string, block bool) string {
	switch {
	case plugin == CSIPlugin && block:
		return csiBlockDir + "/" + volume
	case plugin == CSIPlugin:
		return csiByNameDir + "/" + NestedName(volume)
	case plugin == LocalPlugin && block:
		return localBlockDir + "/" + volume
	case plugin == LocalPlugin:
		return localStageDir + "/" + volume
	}
	return ""
}
