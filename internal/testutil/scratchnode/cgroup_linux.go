package scratchnode

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// UniquePod is Pod with a UID that is random throughout, as the API server's are.
func (n *Node) UniquePod() string {
	n.t.Helper()
	var id [16]byte
	_, err := rand.Read(id[:])
	n.Must(err)
	return n.Mkdir(n.Root, "pods", fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]))
}

// Hierarchies returns this process's own cgroup in v2 and in v1's pids hierarchy, by "v2" and "v1", as far as
// the machine has them. Neither has a limit that a new cgroup beneath it would escape.
func (n *Node) Hierarchies() map[string]string {
	n.t.Helper()
	NeedRoot(n.t)
	text, err := os.ReadFile("/proc/self/cgroup")
	n.Must(err)
	own := map[string]string{}
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		own[fields[1]] = fields[2]
	}
	found := map[string]string{}
	for _, m := range n.Mounts("/sys/fs/cgroup") {
		switch {
		case !strings.HasPrefix(m.Options, "rw") || m.Root != "/":
		case m.Type == "cgroup2":
			found["v2"] = filepath.Join(m.Point, own[""])
		case m.Type == "cgroup" && slices.Contains(strings.Split(m.SuperOptions, ","), "pids"):
			found["v1"] = filepath.Join(m.Point, own["pids"])
		}
	}
	if len(found) == 0 {
		Skip(n.t, "a writable cgroup hierarchy")
	}
	return found
}

// Cgroup makes a cgroup at a path within a new one of the test's own, and returns a function that moves a process
// there. Call it before that process is started, so that the process is stopped before the cgroup is removed.
func (n *Node) Cgroup(hierarchy, path string) (join func(pid int)) {
	n.t.Helper()
	top, err := os.MkdirTemp(hierarchy, "unstick-test")
	n.Must(err)
	leaf := n.Mkdir(top, path)
	n.t.Cleanup(func() {
		for dir := leaf; within(dir, top); dir = filepath.Dir(dir) {
			n.Eventually("the cgroup is empty", func() bool { return os.Remove(dir) == nil })
		}
	})
	return func(pid int) { n.Must(os.WriteFile(filepath.Join(leaf, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)) }
}

// PodCgroup is Cgroup for a container of a pod.
func (n *Node) PodCgroup(pod string) (join func(pid int)) {
	n.t.Helper()
	hierarchies := n.Hierarchies()
	hierarchy := hierarchies["v2"]
	if hierarchy == "" {
		hierarchy = hierarchies["v1"]
	}
	return n.Cgroup(hierarchy, "kubepods/pod"+filepath.Base(pod)+"/app")
}

// RunIn starts a process in a pod's cgroup.
func (n *Node) RunIn(pod string) *Process {
	n.t.Helper()
	join := n.PodCgroup(pod)
	p := n.Hold(Here, Nothing, "")
	join(p.PID)
	return p
}
