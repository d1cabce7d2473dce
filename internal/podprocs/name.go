// Package podprocs finds the processes of each pod, by the names of their cgroups.
package podprocs

import "strings"

// Process is a process in a pod's cgroup.
type Process struct {
	// PID is 0 for a process outside this PID namespace.
	PID  int    `json:"pid"`
	Name string `json:"name"`
	// Killed says that the process is ending, and only waits for the kernel.
	Killed bool `json:"killed"`
}

// PodsOf returns the UIDs that a cgroup's path names. There are two on a node that itself runs in a pod.
// The cgroupfs driver writes podUID, and the systemd driver kubepods-burstable-podUID.slice with "_" for "-".
func PodsOf(cgroup string) []string {
	var uids []string
	for part := range strings.SplitSeq(cgroup, "/") {
		// A runtime that takes a slice's name for a directory appends ":runtime:container".
		part, _, _ = strings.Cut(part, ":")
		if slice, ok := strings.CutSuffix(part, ".slice"); ok {
			part = strings.ReplaceAll(slice[strings.LastIndexByte(slice, '-')+1:], "_", "-")
		} else if strings.Contains(part, ".") {
			continue // a unit, such as podman.service
		}
		if uid, ok := strings.CutPrefix(part, "pod"); ok && uid != "" {
			uids = append(uids, uid)
		}
	}
	return uids
}
