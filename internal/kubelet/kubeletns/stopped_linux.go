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

// claim is what one namespace has mounted in a kubelet's root.
type claim struct {
	Owner
	// volumes holds the path of each mount in the pods and plugins directories, and inPods counts the former.
	volumes map[string]bool
	inPods  int
	// propagates says that the root's mount is shared or a slave. A kubelet makes it shared. A private one may only be
	// an old copy, whose mounts the node has long removed.
	propagates bool
}

// stoppedKubelets returns the namespace in which a stopped kubelet has left its mounts, and otherwise usual. On OpenShift
// the kubelet and the runtime have a namespace of their own, whose mounts the host does not see. Working anywhere else
// would drop a hold or delete a directory, and leave the mounts for the next kubelet to delete through.
func stoppedKubelets(usual Owner, own *mounttable.Table) (Owner, error) {
	view, table := "", own
	if !usual.IsOurs() {
		mounts, _ := mounttable.ReadFile(procDir(usual.PID) + "/mountinfo") // it was read a moment ago, and init does not end
		view, table = procDir(usual.PID)+"/root", mounttable.NewTable(mounts)
	}
	dir, err := dirfd.OpenRoot(view + usual.Root)
	if err != nil {
		return usual, nil //nolint:nilerr // the scan says what is wrong with the root
	}
	defer dir.Close()
	holder := table.ByID(dir.Mount)
	if holder == nil {
		return usual, nil
	}
	place := holder.PlaceOf(dir.Path)
	var base, best *claim
	for _, other := range otherNamespaces(usual, view, table) {
		other.Root = dir.Path
		c := claimOf(other, other.table(), place)
		if len(c.volumes) == 0 {
			continue
		}
		if base == nil {
			base = claimOf(usual, table, place)
		}
		switch extra := c.lackedBy(base); {
		case extra == "", !c.propagates && (base.inPods > 0 || c.inPods == 0):
		case best != nil && c.lackedBy(best) == "" && (best.propagates || !c.propagates):
		case base.inPods > 0 && (!c.IsOurs() || base.lackedBy(c) != ""):
			return Owner{}, c.conflict(extra)
		case best == nil || c.propagates && !best.propagates || c.propagates == best.propagates && best.lackedBy(c) == "":
			best = c
		case c.propagates && c.lackedBy(best) != "":
			return Owner{}, c.conflict(c.lackedBy(best))
		}
	}
	if best == nil {
		return usual, nil
	}
	return best.Owner, nil
}

func (c *claim) conflict(path string) error {
	where, file := c.namespace(), c.file()
	if c.IsOurs() {
		where, file = "this mount namespace", "FILE"
	}
	return fmt.Errorf("no kubelet is running to show which mount namespace is its own, and two have different mounts in %s: only %s has %s; "+
		"if one has them all, run this there, as with nsenter --mount=%s; otherwise unmount that by hand", report.Quote(c.Root), where, report.Quote(path), report.Quote(file))
}

// lackedBy returns a mount point that the other namespace does not have, or "".
func (c *claim) lackedBy(other *claim) (first string) {
	for path := range c.volumes {
		if !other.volumes[path] && (first == "" || path < first) {
			first = path
		}
	}
	return first
}

// claimOf is empty unless the table shows the root at the same path, as a kubelet and its runtime need it.
func claimOf(owner Owner, table *mounttable.Table, root mounttable.Place) *claim {
	c := &claim{Owner: owner, volumes: map[string]bool{}}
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

// otherNamespaces returns each namespace but usual's that one of the node's own processes is in, or that is pinned in
// usual's table. view leads to that table's root.
func otherNamespaces(usual Owner, view string, table *mounttable.Table) (others []Owner) {
	name := func(pid int) string {
		link, _ := os.Readlink(procDir(pid) + "/ns/mnt") // what is closed to us cannot be entered either
		return link
	}
	pids, _ := podprocs.PIDs() // the search for a kubelet has just read the same
	seen, ownPods, self := map[string]bool{"": true}, podprocs.PodsOfProcess(1), os.Getpid()
	if seen[name(usual.PID)] = true; usual.IsOurs() {
		seen[name(self)] = true
	}
	for _, pid := range slices.Insert(pids, 0, self) {
		if namespace := name(pid); !seen[namespace] && isNodesOwn(pid, ownPods) {
			if seen[namespace] = true; pid == self {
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

// table is empty if the namespace has ended, or is closed to us.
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

// readFromInside moves a thread into the namespace, and lets that thread end.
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
