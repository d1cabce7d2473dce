package podprocs

import (
	"maps"
	"os"
	"slices"
	"strings"
)

// PIDsOf lists those of one pod's processes that this PID namespace shows. Unlike Find, it does not read every
// process's cgroups, unless the pod's own cgroup is out of sight.
func PIDsOf(uid string) ([]int, error) {
	found := members{}
	if cgroup := cgroupOf(uid, "/sys/fs/cgroup"); cgroup != "" {
		found.walk(cgroup)
	}
	if delete(found[uid], 0); len(found[uid]) > 0 {
		return slices.Sorted(maps.Keys(found[uid])), nil
	}
	pids, err := PIDs()
	return slices.DeleteFunc(pids, func(pid int) bool { return !slices.Contains(PodsOfProcess(pid), uid) }), err
}

// cgroupOf returns the first cgroup of the pod that it finds under dir, or "". It enters no other pod's.
func cgroupOf(uid, dir string) string {
	entries, _ := os.ReadDir(dir) // cgroups come and go
	var likely, others []string
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		switch path, uids := dir+"/"+entry.Name(), PodsOf(entry.Name()); {
		// With a colon it is one container's, from a runtime that takes a slice's name for a directory.
		case slices.Contains(uids, uid) && !strings.Contains(entry.Name(), ":"):
			return path
		case len(uids) > 0:
		case strings.Contains(entry.Name(), "kube"):
			likely = append(likely, path)
		default:
			others = append(others, path)
		}
	}
	for _, path := range append(likely, others...) {
		if cgroup := cgroupOf(uid, path); cgroup != "" {
			return cgroup
		}
	}
	return ""
}
