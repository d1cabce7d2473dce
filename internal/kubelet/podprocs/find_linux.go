package podprocs

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/unstick/unstick/internal/sys/mounttable"
)

// members holds each pod's PIDs.
type members map[string]map[int]bool

func (m members) add(uids []string, pid int) {
	for _, uid := range uids {
		if m[uid] == nil {
			m[uid] = map[int]bool{}
		}
		m[uid][pid] = true
	}
}

// Find returns the processes of each pod, by UID. It asks both /proc and the cgroup file systems in the table:
// the first needs no mount, and only the second shows a process that is stuck in its exit on cgroup v1.
func Find(table *mounttable.Table) (map[string][]Process, error) {
	pids, err := PIDs()
	if err != nil {
		return nil, err
	}
	found := members{}
	for _, pid := range pids {
		found.add(PodsOfProcess(pid), pid)
	}
	walked := map[mounttable.Device]bool{}
	for _, m := range table.Mounts {
		// Every hierarchy of v1 has the same pods, and the kubelet uses at least one of these.
		v1 := m.Type == "cgroup" && (strings.Contains(m.SuperOptions, ",memory") || strings.Contains(m.SuperOptions, ",pids"))
		if (v1 || m.Type == "cgroup2") && strings.HasPrefix(m.Point, "/sys/") && !walked[m.Device] {
			walked[m.Device] = true
			found.walk(m.Point)
		}
	}
	pods := map[string][]Process{}
	for uid, pids := range found {
		for _, pid := range slices.Sorted(maps.Keys(pids)) {
			if process, exists := Describe(pid); exists {
				pods[uid] = append(pods[uid], process)
			}
		}
	}
	return pods, nil
}

// walk adds the processes in each pod's cgroup of one hierarchy. It ignores errors, since cgroups come and go, and /proc
// has already been read.
func (m members) walk(hierarchy string) {
	_ = filepath.WalkDir(hierarchy, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil //nolint:nilerr // see above
		}
		if uids := PodsOf(path); len(uids) > 0 {
			text, _ := os.ReadFile(path + "/cgroup.procs")
			for field := range strings.FieldsSeq(string(text)) {
				if pid, err := strconv.Atoi(field); err == nil {
					m.add(uids, pid)
				}
			}
		}
		return nil
	})
}

// PIDs lists the processes that /proc shows.
func PIDs() ([]int, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, fmt.Errorf("list processes: %w", err)
	}
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, nil
}

// PodsOfProcess returns the UIDs that a process's cgroups name.
func PodsOfProcess(pid int) []string {
	var uids []string
	for line := range strings.Lines(cgroupsOfProcess(pid)) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			uids = append(uids, PodsOf(fields[2])...)
		}
	}
	return uids
}
