// Package podprocs finds the processes of each pod, by the names of their cgroups.
package podprocs

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/unstick/unstick/internal/sys/report"
)

// Process is a process in a pod's cgroup.
type Process struct {
	// PID is 0 for a process outside this PID namespace.
	PID  int    `json:"pid"`
	Name string `json:"name"`
	// Killed says that the process is ending, and only waits for the kernel.
	Killed bool `json:"killed"`
}

func (p Process) String() string { return fmt.Sprintf("pid %d (%s)", p.PID, report.Quote(p.Name)) }

// cgroupsOfProcess returns the text of a process's cgroup file. It is empty if the process has just ended.
func cgroupsOfProcess(pid int) string {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cgroup")
	return string(text)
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

// The API server gives a pod a UUID. The kubelet gives a static pod a hash, unless its manifest has a UID.
var (
	apiUID    = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	staticUID = regexp.MustCompile(`^[0-9a-f]{32}$`)
)

// IsUID reports whether a name has the form of a UID that Kubernetes made.
func IsUID(name string) bool { return IsAPIUID(name) || staticUID.MatchString(name) }

// IsAPIUID reports whether a name has the form of a UID that the API server made.
func IsAPIUID(name string) bool { return apiUID.MatchString(name) }
