// Package reconstruct says what is on a node, from the kubelet's directories and the kernel's mount table,
// and plans what to do about it. Scan changes nothing, Diagnose says what matters,
// and a Plan can be printed before it is applied.
package reconstruct

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/reconstruct/codes"
)

// Node is what Scan found. Its paths have their symlinks resolved. Changing its fields changes no plan.
type Node struct {
	Root string `json:"root"`
	// Name is the node's name as the kubelet has told it to a CSI driver, or else the host's name.
	Name string `json:"node"`
	// Pods is in the order of their UIDs. It includes a pod that has left only a mount or a loop device.
	Pods   []Pod    `json:"pods"`
	Staged []Staged `json:"staged"`
	// Loops holds the loop devices that have lost their file's path and cannot be tied to any pod.
	Loops []string `json:"loops"`
	// Strays holds the entries of the pods directory that are no pod's.
	Strays []string `json:"strays"`
	// Unread says what could not be read. Unless it is empty, the lists may lack something.
	Unread []string `json:"unread"`

	survey *survey.Node
}

// Pod is a pod's directory.
type Pod struct {
	UID types.UID `json:"uid"`
	// Namespace and Name are empty without WithPodLogs. Where there is only a Hostname, Namespace may still be known.
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	// Hostname is from the pod's hosts file, which the pod can write. It is only read where the kubelet
	// has removed the pod's logs, and with them its name, as it does soon after a deletion.
	Hostname  string     `json:"hostname,omitempty"`
	Path      string     `json:"path"`
	Processes []Process  `json:"processes,omitempty"`
	Volumes   []Volume   `json:"volumes"`
	Obstacles []Obstacle `json:"obstacles,omitempty"`
	Holds     []Hold     `json:"holds,omitempty"`
}

// Hold is the node agent's file that keeps a stock kubelet from tearing down one of the pod's ephemeral volumes.
type Hold struct {
	Volume string `json:"volume"`
	Path   string `json:"path"`
	// Asked says that the kubelet has tried to tear the volume down, and waits.
	Asked bool `json:"asked"`
}

// Process is a process in a pod's cgroup or, where no cgroup names a pod, in a container that has the pod's files mounted.
//
//	type Process struct {
//		// PID is 0 for a process outside this PID namespace.
//		PID  int    `json:"pid"`
//		Name string `json:"name"`
//		// Killed says that the process is ending, and only waits for the kernel.
//		Killed bool `json:"killed"`
//	}
//
//	// String gives a form such as "pid 4312 (app)".
//	func (p Process) String() string
type Process = podprocs.Process

// Volume is one volume of one pod.
type Volume struct {
	Name string `json:"name"`
	// Plugin is a name such as "kubernetes.io/csi". It is empty if the pod has only subPaths of the volume,
	// as with a hostPath volume.
	Plugin string `json:"plugin"`
	// Path is the mount point or the directory or, for a block volume, the pod's link to the device.
	Path  string `json:"path"`
	Block bool   `json:"block,omitempty"`
	State State  `json:"state"`
	// Reason says why the volume is Uncertain.
	Reason string `json:"reason,omitempty"`
	// Driver is the name of the CSI driver.
	Driver string `json:"driver,omitempty"`
	// Staged is the Path of the volume's Staged mount, if it has one.
	Staged   string   `json:"staged,omitempty"`
	SubPaths []string `json:"subPaths,omitempty"`
}

// State says whether a volume can be used. More values may be added.
type State string

// The values of State.
const (
	// Mounted means that the kernel lists the mount, and that it answers.
	Mounted State = "mounted"
	// Plain means that the volume needs no mount, and is there.
	Plain State = "plain"
	// Uncertain is everything else. Such a volume has to be set up or torn down again.
	Uncertain State = "uncertain"
)

// Staged is a volume's node-wide mount, from which its pods' mounts are bound, or a block volume's node-wide directory.
type Staged struct {
	Plugin string `json:"plugin"`
	Driver string `json:"driver,omitempty"`
	Path   string `json:"path"`
	Block  bool   `json:"block,omitempty"`
	State  State  `json:"state"`
	Reason string `json:"reason,omitempty"`
	// Pods is empty if no pod's directory refers to it.
	Pods []types.UID `json:"pods"`
}

// Obstacle is something that keeps, or will keep, a stock kubelet from tearing a pod down. Every pod has obstacles while it
// starts and while it ends. Diagnose tells those from real problems.
type Obstacle struct {
	Kind ObstacleKind `json:"kind"`
	Path string       `json:"path"`
	// Detail is one line that is safe to print.
	Detail  string             `json:"detail"`
	Holders []mountutil.Holder `json:"holders,omitempty"`
	// DataAtRisk says that a stock kubelet deletes the files behind this mount when it tears the volume down.
	DataAtRisk bool `json:"dataAtRisk,omitempty"`
	// Failure is set for a dead or hung mount, and tells one that is dead for good from one that may recover.
	Failure codes.Failure `json:"failure,omitempty"`
	// Persistent says that the mount is, or lies in, a persistent or inline CSI volume, staged or published, or is a
	// driver's own. It is false in an ephemeral volume such as an emptyDir, and on a subPath.
	Persistent bool `json:"persistent,omitempty"`
}

// ObstacleKind says what an Obstacle is. More kinds may be added.
type ObstacleKind string

// The kinds of Obstacle.
const (
	// DeadMount answers with an error.
	DeadMount ObstacleKind = "dead"
	// HungMount does not answer.
	HungMount ObstacleKind = "hung"
	// StackedMount has several layers on one mount point.
	StackedMount ObstacleKind = "stacked"
	// HiddenMount is in the mount table, and its path does not lead to it.
	HiddenMount ObstacleKind = "hidden"
	// ForeignMount is one that the kubelet did not make.
	ForeignMount ObstacleKind = "foreign"
	// HeldMount is in use although its pod has no processes, or is a disk that is still in use after its last unmount.
	HeldMount ObstacleKind = "held"
	// FrozenDisk has writers that are blocked because it is frozen. They are its Holders.
	FrozenDisk ObstacleKind = "frozen"
	// UncertainVolume is a volume that is Uncertain for a reason that no other kind describes.
	UncertainVolume ObstacleKind = "uncertain"
	// LeakedLoop is a loop device that has outlived its pod's map file or link.
	LeakedLoop ObstacleKind = "leaked-loop"
	// AgentHold is one of the pod's Holds.
	AgentHold ObstacleKind = "agent-hold"
)
