// Package kubeletns finds and enters the mount namespace whose table the kubelet works with.
// A container's table is a copy at best, and an unmount there frees nothing.
package kubeletns

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Owner is a process in the namespace that a kubelet root belongs to.
type Owner struct {
	// PID is 0 if that namespace is ours, or if it is only known by its Pin.
	PID int
	// Pin is a file on which the namespace is mounted, so that it outlives its processes.
	Pin string
	// Root is the directory's path there.
	Root string
	// NodeName is the name that its kubelet was told to use, if there is one.
	NodeName string
}

// sighting is a kubelet root as this process sees it.
type sighting struct {
	path     string
	identity dirfd.Identity
	mountID  int
	// mount is nil if the path led out of this namespace, as /proc/PID/root does.
	mount *mounttable.Mount
}

// Find asks each kubelet, and then PID 1, whether the root is theirs. A root that is nobody else's is ours,
// and so is one that exists nowhere: the scan says what is wrong with it. While no kubelet runs on it, the namespace
// in which one has left its mounts comes before both.
func Find(root string) (Owner, error) {
	own, err := mounttable.ReadOwn()
	if err != nil {
		return Owner{}, err
	}
	here := sight(root, own)
	kubelets, err := findKubelets()
	if err != nil {
		return Owner{}, err
	}
	if here != nil && here.mount != nil && len(kubelets) == 0 && blindContainer(own, here.mount) {
		return Owner{}, errors.New("this container cannot see the node's processes; run it with hostPID, as kubectl debug node/NAME --profile=sysadmin does")
	}
	for _, pid := range append(kubelets, 1) {
		owner, owns, err := ask(pid, root, here, own)
		if err != nil {
			return Owner{}, fmt.Errorf("%s belongs to the mount namespace of pid %d, which %w", report.Quote(root), pid, closed(err))
		}
		if owns && pid == 1 {
			return stoppedKubelets(owner, own)
		}
		if owns {
			owner.NodeName = strings.ToLower(flagOf(pid, "hostname-override"))
			return owner, nil
		}
	}
	return stoppedKubelets(Owner{Root: root}, own)
}

func closed(err error) error {
	return fmt.Errorf("cannot be entered (%w); run this as root on the node, or from kubectl debug node/NAME --profile=sysadmin", err)
}

func sight(root string, own *mounttable.Table) *sighting {
	dir, err := dirfd.OpenRoot(root)
	if err != nil {
		return nil
	}
	defer dir.Close()
	info, err := dirfd.Stat(dir.FD, "")
	if _, podsErr := dirfd.Stat(dir.FD, layout.PodsDir); err != nil || errors.Is(podsErr, os.ErrNotExist) {
		return nil
	}
	return &sighting{path: dir.Path, identity: info.Identity, mountID: dir.Mount, mount: own.ByID(dir.Mount)}
}

func procDir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

// ask goes by the process's mount table, which anybody may read, before it looks at anything that may be closed.
func ask(pid int, root string, here *sighting, own *mounttable.Table) (owner Owner, owns bool, err error) {
	mounts, err := mounttable.ReadFile(procDir(pid) + "/mountinfo")
	if err != nil {
		return Owner{}, false, nil //nolint:nilerr // it has ended, or /proc hides it
	}
	theirs := mounttable.NewTable(mounts)
	// No two namespaces have a mount ID in common.
	shared := slices.ContainsFunc(mounts, func(m mounttable.Mount) bool { ours := own.ByID(m.ID); return ours != nil && ours.Shows(&m) })
	switch {
	case here == nil:
		return Owner{PID: pid, Root: root}, hasRoot(pid, root), nil
	case here.mount == nil:
		return Owner{PID: pid, Root: here.path}, theirs.ByID(here.mountID) != nil, nil
	case shared:
		return Owner{Root: root}, true, nil
	}
	for _, path := range pathsWithVolumes(theirs, here.mount.PlaceOf(here.path)) {
		info, err := dirfd.StatTarget(procDir(pid) + "/root" + path)
		if errors.Is(err, os.ErrPermission) {
			return Owner{}, false, err
		}
		if err == nil && info.Identity == here.identity {
			return Owner{PID: pid, Root: path}, true, nil
		}
	}
	return Owner{}, false, nil
}

// hasRoot takes a symlink on trust, because from here an absolute one would lead into our own root.
func hasRoot(pid int, root string) bool {
	path := procDir(pid) + "/root" + root
	if _, err := os.Readlink(path); err == nil {
		return true
	}
	_, err := os.Lstat(dirfd.Join(path, layout.PodsDir))
	return err == nil
}

// pathsWithVolumes returns the paths by which a table shows a kubelet root and has mounts in it, the fullest first.
// A namespace that only has the disk in view, with no volume on it, has no claim.
func pathsWithVolumes(table *mounttable.Table, root mounttable.Place) []string {
	volumes := map[string]int{}
	var paths []string
	for _, m := range table.Mounts {
		if m.Device != root.Device || !dirfd.Within(root.Path, m.Root) {
			continue
		}
		path := dirfd.Join(m.Point, strings.TrimPrefix(root.Path, m.Root))
		if volumes[path] = len(table.Under(dirfd.Join(path, layout.PodsDir))) + len(table.Under(dirfd.Join(path, layout.PluginsDir))); volumes[path] > 0 {
			paths = append(paths, path)
		}
	}
	slices.SortFunc(paths, func(a, b string) int { return cmp.Or(volumes[b]-volumes[a], len(a)-len(b)) })
	return paths
}

// blindContainer reports whether the root was handed to a container that has a PID namespace of its own,
// where every pod would seem to have no processes. A node that is itself a container, as in kind, has an init.
func blindContainer(own *mounttable.Table, holder *mounttable.Mount) bool {
	const hostPIDNamespace = "pid:[4026531836]"
	namespace, _ := os.Readlink("/proc/self/ns/pid") // without it, go by the rest
	if first := podprocs.Status(procDir(1))["Name"]; namespace == hostPIDNamespace || first == "systemd" || first == "init" {
		return false
	}
	if holder.Type == "tmpfs" && !strings.Contains(holder.Tags, "master:") {
		return false // a scratch root that was made here
	}
	return os.Getenv("KUBERNETES_SERVICE_HOST") != "" || own.Root() == nil || own.Root().Device != holder.Device
}
