// Package heal gives a running pod its volumes back, once their file systems have died and were mounted again.
//
// A volume has copies: its published path, its subPaths, and a mount in each container. A new mount at the source reaches
// none of them, so each dead one is replaced where it is. gather_linux.go collects the facts, plan_linux.go decides
// from them alone, and replace_linux.go acts.
package heal

import (
	"fmt"

	"github.com/unstick/unstick/internal/sys/report"
)

// Pod is what the caller knows of a pod.
type Pod struct {
	// Dir is the pod's directory, with its symlinks resolved.
	Dir string
	// Processes lists the processes in the pod's cgroup.
	Processes func() ([]int, error)
	// Declared holds each container's mounts by its name. It is nil for a caller who does not have the pod's spec.
	Declared map[string][]Declared
	// ConfiguredMounts is Runtime's. A caller who has the pod's spec can leave it nil.
	ConfiguredMounts func(pid int) []string
}

// Runtime tells a caller without the pod's spec about the node's containers.
type Runtime struct {
	// Processes lists those of the pod with that UID.
	Processes func(uid string) ([]int, error)
	// ConfiguredMounts returns the mount points that a process's container was started with, as far as they are known.
	ConfiguredMounts func(pid int) []string
}

// Declared is a mount that the pod's spec asks for.
type Declared struct {
	// Point is the clean path in the container.
	Point string
	// Source is what the kubelet has the runtime bind, relative to the pod's directory. It is empty if that is not known.
	Source   string
	ReadOnly bool
	// Persistent says that the volume is a claim or a CSI driver's, and so has a mount in the pod's directory.
	Persistent bool
}

// Volume is a volume to heal.
type Volume struct {
	// Published is its mount point in the pod's directory.
	Published string
	// Staged, if set, is its staging path, from which a dead published path is replaced too.
	Staged string
	// ReportOnly has its dead copies listed in Result.Withheld, and left as they are.
	ReportOnly bool
}

// Copy is one mount of a volume.
type Copy struct {
	// Volume is the name of the volume's directory.
	Volume string
	// Container is empty for a mount in the pod's directory.
	Container string
	Path      string
}

func (c Copy) String() string {
	if c.Container == "" {
		return report.Quote(c.Path)
	}
	return report.Quote(c.Path) + " in container " + report.Quote(c.Container)
}

// Refusal is a copy that was left as it was.
type Refusal struct {
	Copy
	Reason error
}

func (r Refusal) String() string { return fmt.Sprintf("%s (%v)", r.Copy, r.Reason) }

// Result says what came of healing a pod.
type Result struct {
	Healed, Withheld []Copy
	Left             []Refusal
	// Holders have open files or working directories in the mounts that were replaced. Those stay dead.
	Holders []report.Holder
	// Waiting says that a volume is mounted and has not answered yet, so that another attempt may get further.
	Waiting bool
}
