// Package kubeletns finds and enters the mount namespace whose table the kubelet works with.
// A container has at best a copy of the kubelet's mounts, and an unmount there frees nothing.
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

// Owner is the mount namespace that a kubelet's root directory belongs to.
type Owner struct {
	// PID is a process in the namespace. It is 0 if the namespace is ours, or is only known by its Pin.
	PID int
	// Pin is a file on which the namespace is mounted, so that it outlives its processes.
	Pin string
	// Root is the directory's path there.
	Root string
	// NodeName is the name that its kubelet was told to use, if there is one.
	NodeName string
}

// rootView is a kubelet root as this process sees it.
type rootView struct {
	path     string
	identity dirfd.Identity
	mountID  int
	// mount is nil if the path led out of this namespace, as /proc/PID/root does.
	mount *mounttable.Mount
}

// Find returns the mount namespace in which to work on a kubelet's root. It takes the first of these that has the root:
// that of a running kubelet, the one in which a stopped kubelet has left its mounts, that of PID 1, and our own. A root
// that exists nowhere counts as ours, and the scan then says what is wrong with it.
func Find(root string) (Owner, error) {
	own, err := mounttable.ReadOwn()
	if err != nil {
		return Owner{}, err
	}
	here := viewRoot(root, own)
	kubelets, err := Kubelets()
	if err != nil {
		return Owner{}, err
	}
	if here != nil && here.mount != nil && len(kubelets) == 0 && isContainerWithoutHostPID(own, here.mount) {
		return Owner{}, errors.New("this container cannot see the node's processes; run it with hostPID, as kubectl debug node/NAME --profile=sysadmin does")
	}
	for _, pid := range append(kubelets, 1) {
		owner, owns, err := ownsRoot(pid, root, here, own)
		if err != nil {
			return Owner{}, fmt.Errorf("%s belongs to the mount namespace of pid %d, which %w", report.Quote(root), pid, cannotEnterError(err))
		}
		if owns && pid == 1 {
			return ownerWhileKubeletIsStopped(owner, own)
		}
		if owns {
			owner.NodeName = strings.ToLower(flagOf(pid, "hostname-override"))
			return owner, nil
		}
	}
	return ownerWhileKubeletIsStopped(Owner{Root: root}, own)
}

func cannotEnterError(err error) error {
	return fmt.Errorf("cannot be entered (%w); run this as root on the node, or from kubectl debug node/NAME --profile=sysadmin", err)
}

// viewRoot returns nil if this process sees no kubelet root at that path.
func viewRoot(root string, own *mounttable.Table) *rootView {
	dir, err := dirfd.OpenRoot(root)
	if err != nil {
		return nil
	}
	defer dir.Close()
	info, err := dirfd.Stat(dir.FD, "")
	if _, podsErr := dirfd.Stat(dir.FD, layout.PodsDir); err != nil || errors.Is(podsErr, os.ErrNotExist) {
		return nil
	}
	return &rootView{path: dir.Path, identity: info.Identity, mountID: dir.Mount, mount: own.ByID(dir.Mount)}
}

func procDir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

// ownsRoot reports whether the root belongs to a process's mount namespace. here is our own view of the root, or nil. It
// starts with the process's mount table, which anybody may read, and only then looks at what needs privilege.
func ownsRoot(pid int, root string, here *rootView, own *mounttable.Table) (owner Owner, owns bool, err error) {
	mounts, err := mounttable.ReadFile(procDir(pid) + "/mountinfo")
	if err != nil {
		return Owner{}, false, nil //nolint:nilerr // it has ended, or /proc hides it
	}
	theirs := mounttable.NewTable(mounts)
	// No two namespaces have a mount ID in common, so a mount in both tables means that the namespace is ours.
	sameNamespace := slices.ContainsFunc(mounts, func(m mounttable.Mount) bool { ours := own.ByID(m.ID); return ours != nil && ours.Shows(&m) })
	switch {
	case here == nil:
		return Owner{PID: pid, Root: root}, hasRoot(pid, root), nil
	case here.mount == nil:
		return Owner{PID: pid, Root: here.path}, theirs.ByID(here.mountID) != nil, nil
	case sameNamespace:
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

// hasRoot reports whether a process sees a kubelet root at that path. A symlink there is accepted without being followed,
// because an absolute one would be resolved in our root directory and not in theirs.
func hasRoot(pid int, root string) bool {
	path := procDir(pid) + "/root" + root
	if _, err := os.Readlink(path); err == nil {
		return true
	}
	_, err := os.Lstat(dirfd.Join(path, layout.PodsDir))
	return err == nil
}

// pathsWithVolumes returns the paths at which a table shows the kubelet's root with volumes mounted in it, starting with
// the one that has the most. A namespace that shows the directory but none of its volumes is not the kubelet's.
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

// isContainerWithoutHostPID reports whether we are in a container that was given the kubelet's root, but has its own PID
// namespace. Every pod would seem to have no processes there. A node that is itself a container, as in kind, is told apart
// by its init process. holder is the mount that the root lies in.
func isContainerWithoutHostPID(own *mounttable.Table, holder *mounttable.Mount) bool {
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
