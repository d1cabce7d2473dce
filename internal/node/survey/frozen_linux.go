package survey

import (
	"bytes"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// freezeWaits are the kernel's functions in which a writer waits for a thaw, from Linux 5.4 on.
var freezeWaits = []string{"percpu_rwsem_wait", "__percpu_down_read", "__sb_start_write"}

// findFrozen looks at the disks that are due to be unmounted. No call says whether a file system is frozen without
// blocking or changing it, so this goes by the threads that wait for one.
func (s *surveyor) findFrozen() {
	due := map[*Point]*Pod{}
	add := func(points []*Point, p *Pod) {
		for _, point := range points {
			if top := point.Visible(); top != nil && top.MayHoldDisk() {
				due[point] = p
			}
		}
	}
	for _, p := range s.Pods {
		if !p.Running() {
			add(p.Points, p)
		}
	}
	for _, st := range s.Staged {
		if len(st.Pods) == 0 {
			add(st.Points, &Pod{})
		}
	}
	if len(due) == 0 {
		return
	}
	pids, _ := podprocs.PIDs() // the search for the pods' processes has just read the same
	for _, pid := range pids {
		for _, task := range threadsAwaitingThaw(pid) {
			writer := report.Holder{PID: pid, Name: podprocs.Status("/proc/" + strconv.Itoa(pid))["Name"], Use: "blocked write"}
			target, byMapping := writtenMount(task)
			for point, p := range due {
				// A write to a mapped file does not show which, so it may be to any disk of the writer's own pod.
				own := byMapping && point.Persistent() && slices.ContainsFunc(p.Processes, func(process podprocs.Process) bool { return process.PID == pid })
				if (own || target != nil && target.Device == point.Top().Device) && !slices.Contains(point.FrozenWriters, writer) {
					point.FrozenWriters = append(point.FrozenWriters, writer)
				}
			}
		}
	}
}

// threadsAwaitingThaw returns their directories in /proc.
func threadsAwaitingThaw(pid int) (tasks []string) {
	dir := "/proc/" + strconv.Itoa(pid) + "/task/"
	threads, _ := os.ReadDir(dir) // it may have just ended, and so may each thread
	for _, thread := range threads {
		if function, _ := dirfd.ReadHead(dir+thread.Name()+"/wchan", make([]byte, 64)); slices.Contains(freezeWaits, string(function)) {
			tasks = append(tasks, dir+thread.Name())
		}
	}
	return tasks
}

// writtenMount returns the mount that a blocked thread's system call is about, or nil. Each call that writes starts
// with a descriptor, with AT_FDCWD and a path, or with a path.
func writtenMount(task string) (m *mounttable.Mount, byMapping bool) {
	state, _ := os.ReadFile(task + "/syscall") // an empty one shows nothing
	fields := strings.Fields(string(state))
	if len(fields) < 3 || fields[0] == "-1" {
		return nil, len(fields) > 0 && fields[0] == "-1"
	}
	mounts, _ := mounttable.ReadFile(task + "/mountinfo") // nor does an empty table
	table := mounttable.NewTable(mounts)
	first, _ := strconv.ParseUint(fields[1], 0, 64) // the kernel prints numbers
	if id, err := dirfd.TargetMountID(task + "/fd/" + strconv.FormatUint(first, 10)); err == nil {
		return table.ByID(id), false
	}
	if int32(first) == unix.AT_FDCWD {
		first, _ = strconv.ParseUint(fields[2], 0, 64)
	}
	file := stringAt(task, first)
	if file == "" {
		return nil, false
	}
	if !path.IsAbs(file) {
		id, _ := dirfd.TargetMountID(task + "/cwd") // no mount has the ID that a failure gives
		return table.ByID(id), false
	}
	for i := range table.Mounts {
		if other := &table.Mounts[i]; dirfd.Within(path.Clean(file), other.Point) && (m == nil || len(other.Point) >= len(m.Point)) {
			m = other
		}
	}
	return m, false
}

// stringAt reads a path from a task's memory, and returns "" if it cannot.
func stringAt(task string, address uint64) string {
	memory, err := os.Open(task + "/mem")
	if err != nil {
		return ""
	}
	defer memory.Close()
	text := make([]byte, unix.PathMax)
	_, _ = memory.ReadAt(text, int64(address)) // it stops where the mapping does, and the rest stays zero
	text, _, _ = bytes.Cut(text, []byte{0})
	return string(text)
}
