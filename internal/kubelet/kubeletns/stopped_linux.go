package kubeletns

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// candidate is a mount namespace that may be a stopped kubelet's, with what it has mounted in the kubelet's root.
type candidate struct {
	Owner
	// volumes holds the path of each mount in the pods and plugins directories, and inPods counts the former.
	volumes map[string]bool
	inPods  int
	// propagates says that the root's mount is shared or a slave. A kubelet makes it shared. A private one may only be
	// an old copy, whose mounts the node has long removed.
	propagates bool
}

// ownerWhileKubeletIsStopped returns the namespace in which a stopped kubelet has left its mounts, and fallback if there
// is no other.
//
// On OpenShift the kubelet and the runtime have a namespace of their own, whose mounts the host does not see. From the
// host we would see no mounts, and so remove the node agent's protection or a directory. The next kubelet would then
// delete through those mounts.
func ownerWhileKubeletIsStopped(fallback Owner, own *mounttable.Table) (Owner, error) {
	view, table := "", own
	if !fallback.IsOurs() {
		mounts, _ := mounttable.ReadFile(procDir(fallback.PID) + "/mountinfo") // it was read a moment ago, and init does not end
		view, table = procDir(fallback.PID)+"/root", mounttable.NewTable(mounts)
	}
	dir, err := dirfd.OpenRoot(view + fallback.Root)
	if err != nil {
		return fallback, nil //nolint:nilerr // the scan says what is wrong with the root
	}
	defer dir.Close()
	holder := table.ByID(dir.Mount)
	if holder == nil {
		return fallback, nil
	}
	place := holder.PlaceOf(dir.Path)
	// base is the fallback's own mounts, which are only collected once there is something to compare them with.
	var base, best *candidate
	for _, other := range otherNamespaces(fallback, view, table) {
		other.Root = dir.Path
		c := candidateOf(other, other.table(), place)
		if len(c.volumes) == 0 {
			continue
		}
		if base == nil {
			base = candidateOf(fallback, table, place)
		}
		// A private namespace is taken for an old copy, unless it has pods' mounts and the fallback has none.
		isOldCopy := !c.propagates && (base.inPods > 0 || c.inPods == 0)
		// Where both have pods' mounts, the user settles the matter by running us in the one that has them all.
		chosenByUser := c.IsOurs() && c.hasAllOf(base)
		switch {
		case base.hasAllOf(c), isOldCopy, best != nil && best.isAsGoodAs(c):
		case base.inPods > 0 && !chosenByUser:
			return Owner{}, c.conflict(c.firstMissingFrom(base))
		case best == nil, c.propagates && !best.propagates, c.isAsGoodAs(best):
			best = c
		case c.propagates && !best.hasAllOf(c):
			return Owner{}, c.conflict(c.firstMissingFrom(best))
		}
	}
	if best == nil {
		return fallback, nil
	}
	return best.Owner, nil
}

func (c *candidate) hasAllOf(other *candidate) bool { return other.firstMissingFrom(c) == "" }

// isAsGoodAs reports whether c has all of other's mounts, and is no more likely to be an old copy.
func (c *candidate) isAsGoodAs(other *candidate) bool {
	return c.hasAllOf(other) && (c.propagates || !other.propagates)
}

// conflict is the error for two namespaces that could each be the kubelet's. path is mounted only in c.
func (c *candidate) conflict(path string) error {
	where, file := c.namespace(), c.file()
	if c.IsOurs() {
		where, file = "this mount namespace", "FILE"
	}
	return fmt.Errorf("no kubelet is running to show which mount namespace is its own, and two have different mounts in %s: only %s has %s; "+
		"if one has them all, run this there, as with nsenter --mount=%s; otherwise unmount that by hand", report.Quote(c.Root), where, report.Quote(path), report.Quote(file))
}

// firstMissingFrom returns the first of c's mount points that the other namespace lacks, or "".
func (c *candidate) firstMissingFrom(other *candidate) (first string) {
	for path := range c.volumes {
		if !other.volumes[path] && (first == "" || path < first) {
			first = path
		}
	}
	return first
}

// candidateOf collects a namespace's mounts in the kubelet's root. It finds none unless the namespace shows the root at
// the same path as we do, which a kubelet and its runtime need.
func candidateOf(owner Owner, table *mounttable.Table, root mounttable.Place) *candidate {
	c := &candidate{Owner: owner, volumes: map[string]bool{}}
	shown := false
	for _, m := range table.Of(root.Device) {
		if dirfd.Within(root.Path, m.Root) && dirfd.Join(m.Point, strings.TrimPrefix(root.Path, m.Root)) == owner.Root {
			shown, c.propagates = true, m.Tags != ""
		}
	}
	pods, plugins := dirfd.Join(owner.Root, layout.PodsDir)+"/", dirfd.Join(owner.Root, layout.PluginsDir)+"/"
	for i := 0; shown && i < len(table.Mounts); i++ {
		switch path := table.Mounts[i].Point; {
		case strings.HasPrefix(path, pods):
			c.volumes[path] = true
			c.inPods++
		case strings.HasPrefix(path, plugins):
			c.volumes[path] = true
		}
	}
	return c
}

// otherNamespaces returns the mount namespaces besides fallback's that a host process is in, or that are kept alive by a
// mount in fallback's table. view is the path to that table's root directory.
func otherNamespaces(fallback Owner, view string, table *mounttable.Table) (others []Owner) {
	name := func(pid int) string {
		link, _ := os.Readlink(procDir(pid) + "/ns/mnt") // what is closed to us cannot be entered either
		return link
	}
	pids, _ := podprocs.PIDs() // the search for a kubelet has just read the same
	seen, ownPods, self := map[string]bool{"": true}, podprocs.PodsOfProcess(1), os.Getpid()
	seen[name(fallback.PID)] = true
	if fallback.IsOurs() {
		seen[name(self)] = true
	}
	for _, pid := range slices.Insert(pids, 0, self) {
		if namespace := name(pid); !seen[namespace] && isHostProcess(pid, ownPods) {
			seen[namespace] = true
			if pid == self {
				pid = 0
			}
			others = append(others, Owner{PID: pid})
		}
	}
	for _, m := range table.Mounts {
		if m.Type == "nsfs" && strings.HasPrefix(m.Root, "mnt:") && !seen[m.Root] {
			seen[m.Root] = true
			others = append(others, Owner{Pin: view + m.Point})
		}
	}
	return others
}

// table returns the namespace's mount table, which is empty if the namespace has ended or we may not read it.
func (o Owner) table() *mounttable.Table {
	var mounts []mounttable.Mount
	switch {
	case o.Pin != "":
		mounts, _ = o.readFromInside()
	case o.PID == 0:
		mounts, _ = mounttable.ReadFile(procDir(os.Getpid()) + "/mountinfo")
	default:
		mounts, _ = mounttable.ReadFile(procDir(o.PID) + "/mountinfo")
	}
	return mounttable.NewTable(mounts)
}

// readFromInside reads the table of a namespace that has no process. It moves a thread there, which ends with its
// goroutine.
func (o Owner) readFromInside() (mounts []mounttable.Mount, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// All of /proc/self would move with the main thread. While it is locked here, the next goroutine gets another.
			defer runtime.UnlockOSThread()
			mounts, err = o.readFromInside()
		} else if err = o.enter(); err == nil {
			mounts, err = mounttable.ReadFile("/proc/thread-self/mountinfo")
		}
	}()
	<-done
	return mounts, err
}
