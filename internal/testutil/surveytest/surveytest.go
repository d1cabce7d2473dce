// Package surveytest builds surveys by hand, for the tests of what judges and plans. It touches no disk.
package surveytest

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/kubelet/voldata"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Driver is the CSI driver of all volumes. It is registered.
const Driver = "disk.csi.example.com"

// The times of the survey, and of everything that is not said to be new.
var (
	Now     = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)
	LongAgo = Now.Add(-24 * time.Hour)
)

// FS is a mount, and what it answers. Mounts with the same Minor have the same file system; 0 stands for a new one.
type FS struct {
	Type, Source, Root string
	SuperOptions       string
	Minor              uint32
	ReadOnly, Failing  bool
	Health             report.Health
	HeldBy             string
}

// The usual mounts.
var (
	Tmpfs   = FS{Type: "tmpfs"}
	Disk    = FS{Type: "ext4", Source: "/dev/sdb"}
	HostDir = FS{Type: "ext4", Source: "/dev/sda", Root: "/srv/data", Minor: 1}
	Dead    = FS{Type: "fuse.s3fs", Minor: 2, Health: report.Dead}
	Hung    = FS{Type: "nfs4", Source: "nas:/export", Minor: 3, Health: report.Hung}
	Failing = FS{Type: "fuse.sshfs", Minor: 4, Health: report.Dead, Failing: true}
	Silent  = FS{Type: "fuse.rclone", Minor: 5, Health: report.Hung}
)

// Node is a survey in the making, with the root /kubelet.
type Node struct {
	*survey.Node
	// Files holds the targets of symlinks, and the files of loop devices.
	Files   map[string]string
	mounts  []mounttable.Mount
	answers map[string]FS
}

// New returns an empty node whose kubelet is stopped.
func New() *Node {
	disk := mounttable.Device{Minor: HostDir.Minor}
	return &Node{
		Node: &survey.Node{
			Root: "/kubelet", PodsDir: "/kubelet/pods", PluginsDir: "/kubelet/plugins", At: Now, Points: map[string]*survey.Point{},
			HasRegistry: true, Registered: map[string]bool{Driver: true},
		},
		mounts:  []mounttable.Mount{{ID: 1, ParentID: 1, Device: disk, Root: "/", Point: "/", Type: "ext4"}},
		answers: map[string]FS{},
	}
}

// AddPod adds an old pod that has run, and has no processes.
func (n *Node) AddPod() *survey.Pod {
	uid := fmt.Sprintf("0b1e5c7a-4d2f-4e8b-9a36-%012x", len(n.Pods)+1)
	p := &survey.Pod{UID: uid, Path: dirfd.Join(n.PodsDir, uid), HasDir: true, HasRun: true, Birth: survey.Birth{Time: LongAgo}}
	n.Pods = append(n.Pods, p)
	return p
}

// Run gives a pod a process.
func Run(p *survey.Pod) *survey.Pod {
	p.Processes = append(p.Processes, podprocs.Process{PID: 4312, Name: "app"})
	return p
}

// AddVolume gives a pod a volume with these mounts, from the bottom up. plugin is a name within kubernetes.io.
func (n *Node) AddVolume(p *survey.Pod, plugin string, layers ...FS) *survey.Volume {
	v := &survey.Volume{Name: fmt.Sprint("v", len(p.Volumes)), Plugin: "kubernetes.io/" + plugin}
	v.Dir = path.Join(p.Path, layout.VolumesDir, layout.Escape(v.Plugin), v.Name)
	if v.Path = v.Dir; v.Plugin == layout.CSIPlugin {
		v.Path, v.Metadata.Data = dirfd.Join(v.Dir, layout.CSIMountName), voldata.Data{Driver: Driver, Handle: v.Name}
	}
	n.Mount(v.Path, layers...)
	p.Volumes = append(p.Volumes, v)
	return v
}

// AddBareStaged makes a CSI volume's staged directory, and mounts nothing.
func (n *Node) AddBareStaged(pods ...*survey.Pod) *survey.Staged {
	st := &survey.Staged{Plugin: layout.CSIPlugin, Pods: pods, Birth: survey.Birth{Time: LongAgo}}
	st.Dir = dirfd.Join(n.PluginsDir, layout.CSIStagedDir(Driver, fmt.Sprint(len(n.Staged))))
	st.Path, st.MetadataDir, st.Metadata.Driver = dirfd.Join(st.Dir, layout.CSIStageName), st.Dir, Driver
	n.Staged = append(n.Staged, st)
	return st
}

// AddStaged stages a CSI volume, and binds it into the pods.
func (n *Node) AddStaged(fs FS, pods ...*survey.Pod) *survey.Staged {
	st := n.AddBareStaged(pods...)
	n.Mount(st.Path, fs)
	for _, p := range pods {
		n.AddVolume(p, "csi", fs).Staged = st.Path
	}
	return st
}

// Mount mounts on whatever the path leads to by now.
func (n *Node) Mount(point string, layers ...FS) {
	for _, fs := range layers {
		id, parent := len(n.mounts)+1, 0
		for _, earlier := range n.mounts {
			if dirfd.Within(point, earlier.Point) {
				parent = earlier.ID
			}
		}
		m := mounttable.Mount{
			ID: id, ParentID: parent, Device: mounttable.Device{Minor: fs.Minor},
			Root: cmp.Or(fs.Root, "/"), Point: point, Type: fs.Type, Source: fs.Source, Options: "rw", SuperOptions: fs.SuperOptions,
		}
		if fs.Minor == 0 {
			m.Device.Minor = uint32(100 + id)
		}
		if fs.ReadOnly {
			m.Options = "ro"
		}
		n.mounts, n.answers[point] = append(n.mounts, m), fs
	}
}

// Done works out the mount points, as a real survey does.
func (n *Node) Done() *survey.Node {
	n.Table = mounttable.NewTable(n.mounts)
	inPods := survey.PointsIn(n.Table, n.Table.Root(), n.PodsDir, false, nil)
	survey.AssignRoles(n.Table, n.PodsDir, inPods)
	n.record(inPods)
	n.Others = survey.PointsIn(n.Table, n.Table.Root(), n.Root, true, n.Points)
	n.record(n.Others)
	for _, point := range inPods {
		p := n.Pod(strings.Split(point.Path[len(n.PodsDir):], "/")[1])
		p.Points = append(p.Points, point)
	}
	for _, p := range n.Pods {
		for _, v := range p.Volumes {
			v.Point = n.Points[v.Path]
		}
	}
	for _, st := range n.Staged {
		if point := n.Points[st.Path]; point != nil {
			st.Points = []*survey.Point{point}
		}
		n.Others = slices.DeleteFunc(n.Others, func(point *survey.Point) bool { return point == st.Point() })
	}
	file := func(path string) string { return n.Files[path] }
	n.FindBackings([]survey.Anchor{{Path: n.Root, Place: n.Table.Root().PlaceOf(n.Root)}}, survey.Lookup{LoopFile: file, Link: file})
	return n.Node
}

func (n *Node) record(points []*survey.Point) {
	for _, point := range points {
		fs := n.answers[point.Path]
		if n.Points[point.Path], point.Health = point, report.Healthy; fs.Health != "" {
			point.Health, point.Cause = fs.Health, errors.New("it is "+string(fs.Health))
			point.Failing = fs.Failing
		}
		if fs.HeldBy != "" {
			point.Holders = []report.Holder{{PID: 77, Name: fs.HeldBy, Use: "open file"}}
		}
	}
}
