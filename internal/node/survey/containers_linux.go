package survey

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// FindProcesses returns the processes of each pod, by UID. A kubelet with cgroupsPerQOS off gives no pod a cgroup,
// so a process also counts if its container has mounted some of the pod's own files. Each container has, if only its
// termination log. A persistent volume shows nothing, since pods share those.
func (n *Node) FindProcesses(table *mounttable.Table) (map[string][]podprocs.Process, error) {
	found, err := podprocs.Find(table)
	if err != nil || !slices.ContainsFunc(n.Pods, func(p *Pod) bool { return len(found[p.UID]) == 0 }) {
		return found, err
	}
	pids, err := podprocs.PIDs()
	if err != nil {
		return nil, err
	}
	placed := map[int]bool{}
	for _, uid := range n.leftOut {
		for _, process := range found[uid] {
			placed[process.PID] = true
		}
	}
	owners := fileOwners{Node: n, own: table, inMemory: map[mounttable.Device]string{}}
	for _, p := range n.Pods {
		for _, process := range found[p.UID] {
			placed[process.PID] = true
		}
		for _, point := range p.Points {
			// A device's number is reused, so the volume has to be there still.
			if point.Own && slices.ContainsFunc(table.Of(point.Top().Device), func(m *mounttable.Mount) bool { return m.Point == point.Path }) {
				owners.inMemory[point.Top().Device] = p.UID
			}
		}
	}
	ours, _ := os.Readlink("/proc/thread-self/ns/mnt") // without it, our own table is read once more
	podsIn := map[string][]string{ours: nil}
	for _, pid := range slices.DeleteFunc(pids, func(pid int) bool { return placed[pid] }) {
		dir := "/proc/" + strconv.Itoa(pid)
		namespace, err := os.Readlink(dir + "/ns/mnt")
		if err != nil {
			namespace = dir // anybody may read its table all the same
		}
		uids, known := podsIn[namespace]
		if !known {
			mounts, err := mounttable.ReadFile(dir + "/mountinfo")
			if err != nil {
				continue // it has ended
			}
			uids = owners.mountedIn(mounttable.NewTable(mounts))
			podsIn[namespace] = uids
		}
		for _, uid := range uids {
			if process, exists := podprocs.Describe(pid); exists {
				found[uid] = append(found[uid], process)
			}
		}
	}
	return found, nil
}

// fileOwners tells whose files a mount shows.
type fileOwners struct {
	*Node
	own *mounttable.Table
	// inMemory holds the pod of each tmpfs that the kubelet has made.
	inMemory map[mounttable.Device]string
}

// podOf returns "" for a place that is among no pod's own files.
func (o fileOwners) podOf(place mounttable.Place) string {
	if !o.podsPlace.Contains(place) {
		return o.inMemory[place.Device]
	}
	uid, _, _ := strings.Cut(strings.TrimPrefix(place.Path[len(o.podsPlace.Path):], "/"), "/")
	return uid
}

// mountedIn returns the pods whose files another namespace has mounted for itself. A driver's container, or a
// service's sandbox, only has copies of the node's mounts, some of which may be stale.
func (o fileOwners) mountedIn(table *mounttable.Table) (uids []string) {
	for i := range table.Mounts {
		m := &table.Mounts[i]
		uid := o.podOf(m.Content())
		if uid == "" || slices.Contains(uids, uid) {
			continue
		}
		under, placed := table.PlaceUnder(m)
		if placed && o.podOf(under) == "" && !o.pluginsPlace.Contains(under) && !slices.ContainsFunc(o.own.On(under), m.Shows) {
			uids = append(uids, uid)
		}
	}
	return uids
}
