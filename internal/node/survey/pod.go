package survey

import (
	"slices"
	"strings"
	"time"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/kubelet/voldata"
	"github.com/unstick/unstick/internal/sys/report"
)

// Pod is a pod's directory, or the mounts and loop devices that have outlived it.
type Pod struct {
	UID, Path                 string
	Namespace, Name, Hostname string
	HasDir                    bool
	// Birth is zero if the pod has no directory, or that cannot be opened.
	Birth Birth
	// HasRun says that the kubelet has got as far as starting a container.
	HasRun bool
	// ReleasedAt is when a release last changed something, and EmptiedAt when a plugin's last volume went.
	ReleasedAt, EmptiedAt time.Time
	Processes             []podprocs.Process
	// Points holds the mount points in its directory, outer ones first.
	Points   []*Point
	Volumes  []*Volume
	SubPaths []Target
	Maps     []*Map
	Holds    []Hold
	// Unknown holds the parts of the layout that could not be read, or are not as the kubelet makes them.
	Unknown []Unknown
}

// Hold is the node agent's hold on an ephemeral volume.
type Hold struct {
	Volume, Path string
	// Asked says that the kubelet has tried to tear the volume down. It did so no later than Changed.
	Asked   bool
	Changed time.Time
}

// Unknown is a path, and why nothing can be said of it.
type Unknown struct{ Path, Why string }

// Running reports whether the pod has a process that nobody has killed.
func (p *Pod) Running() bool {
	return slices.ContainsFunc(p.Processes, func(process podprocs.Process) bool { return !process.Killed })
}

// Idle reports whether the pod has no process at all.
func (p *Pod) Idle() bool { return len(p.Processes) == 0 }

// Static reports whether the kubelet made the pod's UID, and not the API server.
func (p *Pod) Static() bool { return !podprocs.IsAPIUID(p.UID) }

// String names the pod in a message.
func (p *Pod) String() string {
	if p.Name == "" {
		return report.Quote(p.UID)
	}
	return report.Quote(p.Namespace+"/"+p.Name) + " (" + report.Quote(p.UID) + ")"
}

// Content is what a mount point holds while no mount covers it.
type Content int

// The values of Content.
const (
	// Empty is also for a mount point that a mount covers.
	Empty Content = iota
	Missing
	Files
	// Directories is for a mount point that holds directories, and no file at any depth.
	Directories
	Symlink
	Unreadable
)

// Target is a place where the layout has a volume or a subPath.
type Target struct {
	Path string
	// Point is nil if the table has nothing there.
	Point   *Point
	Content Content
	// Err says why it is Unreadable.
	Err error
}

// Volume is one volume of one pod.
type Volume struct {
	Target
	// Plugin is empty if the pod has only subPaths of the volume.
	Name, Plugin string
	// Dir is the volume's entry in its plugin's directory. Only for a CSI file system is that not Path.
	Dir      string
	SubPaths []string
	// StagedDirs are where its staged directory would be, if its name or its metadata tells.
	StagedDirs []string
	// Staged is where it is staged, or may be.
	Staged string
	// Claim says that a disk which was unmounted here is still in use, and by what. It is not looked for in a running pod.
	Claim error

	// Metadata and Extra are for CSI. Extra holds the entries of Dir that are not the kubelet's.
	Metadata Metadata
	Extra    []string

	// Block is set for a link to a device, and Map is then nil if its map file is missing.
	Block     bool
	HasDevice bool
	Map       *Map
	// MayOwn holds the untied loop devices that could be this volume's.
	MayOwn []Loop
}

// Metadata is what became of reading a vol_data.json. It is zero where the plugin has none.
type Metadata struct {
	voldata.Data
	// Fault says why the kubelet cannot call the driver with it.
	Fault   string
	Missing bool
	// Doubtful says that it could not be read, so that the kubelet may yet be able to.
	Doubtful bool
}

// Map is a pod's share of a block volume in the plugins directory: the bind of the device's node that has the pod's
// UID for its name, and the loop devices on that. Either may be gone.
type Map struct {
	Path  string
	Point *Point
	// Published is where a CSI driver has put the device for this pod, if that exists.
	Published string
	// Staged is nil if only a loop device is left, and Volume if the pod has no link for it.
	Staged *Staged
	Volume *Volume
	Loops  []Loop
}

// InGuard reports whether a path lies in a guard, which the node agent leaves in place of a hold when it is uninstalled.
func (p *Pod) InGuard(path string) bool {
	rel, isSubPath := strings.CutPrefix(path, p.Path+"/"+layout.SubPathsDir+"/")
	_, inVolume, _ := strings.Cut(rel, "/")
	return isSubPath && strings.HasPrefix(inVolume, layout.GuardDir+"/")
}
