// Package survey reads a node into plain data. All the waiting for the kernel is here, and none of the judging.
package survey

import (
	"slices"
	"strings"
	"time"

	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Options adjusts Take.
type Options struct {
	// Partial limits the survey to the pods in Only, and leaves out processes and all that belongs to the whole node.
	Partial bool
	Only    []string
	// WithUsers has a Partial survey look for its pods' processes, holders and drivers after all.
	WithUsers bool
	// PodLogs is the kubelet's log directory, which has the pods' names.
	PodLogs string
	// ProbeLimit is the silence after which a mount is hung.
	ProbeLimit time.Duration
	// LayoutOnly leaves out all that can wait: probes, processes, the status of loop devices, and sockets.
	LayoutOnly bool
}

// KnowsUsers reports whether the survey looks for processes and holders, and so can tell that a pod is idle.
func (o Options) KnowsUsers() bool { return !o.Partial || o.WithUsers }

// Node is what a survey found. Its paths have their symlinks resolved.
type Node struct {
	Options
	Root, PodsDir, PluginsDir string
	// RootMount is the mount on Root itself, or nil.
	RootMount *mounttable.Mount
	// Name is the node's name as far as the node itself tells.
	Name string
	At   time.Time
	// OwnPID is the process that took the survey.
	OwnPID int
	Table  *mounttable.Table
	// Points holds every mount point under the root, by path.
	Points map[string]*Point
	// Pods is in the order of their UIDs.
	Pods   []*Pod
	Staged []*Staged
	// Others holds the mount points that are no pod's and no staged volume's, outer ones first.
	Others []*Point
	// BackingsOf holds the backings by their User. BackingsIn holds, by a pod's UID, those in its directory that are
	// more than its own files.
	BackingsOf, BackingsIn map[string][]Backing
	// UntiedLoops have lost their file's path, and are not certainly any pod's.
	UntiedLoops []Loop
	// OtherLoops have a file under the root that is no map file.
	OtherLoops []Loop
	// Strays holds the entries of the pods directory that are no pod's.
	Strays []string
	Unread []string
	// PodLogsErr says why PodLogs could not be read.
	PodLogsErr error
	// UnknownFiles is only looked for on a node where nothing runs.
	UnknownFiles []UnknownFiles

	// Registered says of each CSI driver that has a volume here whether its registration socket answers.
	Registered map[string]bool
	// HasRegistry is false if the directory of those sockets is missing, or cannot be read.
	HasRegistry bool
	// Kubelet describes the running kubelet of this root, and is empty if there is none.
	Kubelet string
	// KubeletStarted is when a kubelet last started here. It is zero if that is not known.
	KubeletStarted time.Time
	// ReadOnly says why the file system of the pods directory takes no writes, or is empty.
	ReadOnly string

	// leftOut holds the entries of the pods directory that a Partial survey has not read.
	leftOut []string
	// podsPlace and pluginsPlace are where those directories are on their file systems.
	podsPlace, pluginsPlace mounttable.Place
	// eng took the survey, and serves the methods that look at the node again.
	eng *engine.Engine
}

// UnknownFiles are files under the root that the kubelet did not make, and that no mount covers.
type UnknownFiles struct {
	// Dir is a driver's directory, or another that the kubelet does not know. It is a file if that lies there by itself.
	Dir string
	// Files holds the paths of the first few, and More says that there are others.
	Files []string
	More  bool
}

// Pod returns the pod with that UID, or nil.
func (n *Node) Pod(uid string) *Pod {
	i, found := slices.BinarySearchFunc(n.Pods, uid, func(p *Pod, uid string) int { return strings.Compare(p.UID, uid) })
	if !found {
		return nil
	}
	return n.Pods[i]
}

// Birth tells a directory from a later one of the same name, and says how old it is.
type Birth struct {
	Identity string
	Time     time.Time
}

// Staged is a volume's node-wide directory.
type Staged struct {
	Plugin string
	Block  bool
	// Dir is what the kubelet made for the volume, and Path where it is staged.
	Dir, Path string
	// MetadataDir, MapDir and PublishDir are empty if the volume has no such directory.
	MetadataDir, MapDir, PublishDir string
	Metadata                        Metadata
	Birth                           Birth
	ReleasedAt                      time.Time
	// Points holds the mount points at and under Path, outer ones first. Ceph's RBD driver mounts one level down.
	Points []*Point
	// HoldsFiles says that Path has no mount, and holds something other than mount points and known metadata.
	HoldsFiles bool
	// Claim is as in Volume.
	Claim error
	// Pods refer to it, by their metadata, their map files or their mounts.
	Pods []*Pod
}

// Point returns the volume's mount point, or nil.
func (s *Staged) Point() *Point {
	if len(s.Points) == 0 {
		return nil
	}
	return s.Points[0]
}

// LostPath is what the kernel gives as the path of a loop's file once that file's mount is gone.
const LostPath = "/"

// Loop is an attached loop device.
type Loop struct {
	Device string
	// File is the path of its file. It may be LostPath.
	File string
	// Lost says that its file is no longer at the map's path.
	Lost bool
	// Deduced says that it has lost its path, and that its owner follows from the rest.
	Deduced bool
	// Name, Dev and Ino are what the kernel recorded when it was attached.
	Name     string
	Dev, Ino uint64
	Holders  []report.Holder
}
