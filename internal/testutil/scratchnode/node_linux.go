package scratchnode

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Node is a scratch machine under a temporary directory: a kubelet root, and host directories beside it.
// Both are shared mounts of one file system, as on a real node. All of it goes when the test ends.
type Node struct {
	// Base holds everything else, and propagates to nothing outside.
	Base string
	Root string
	Host string

	t       T
	id      uint64
	counter int
	// devices is the number of the file system that holds the nodes from Device.
	devices uint64
	// contents holds what HostDir wrote, by directory and file name.
	contents map[string]map[string]string
	// joins holds, by pod, what puts a container in the one cgroup that they share.
	joins map[string]func(pid int)
}

// Variant changes how NewNode builds a node.
type Variant int

// The variants of a node.
const (
	// OnDisk puts the node on the temporary directory's own file system, and not on a tmpfs.
	OnDisk Variant = iota
	// PrivateRoot makes the kubelet root a private mount.
	PrivateRoot
	// NoLoops spares the search for loop devices at the end, for a node that attaches none.
	NoLoops
)

// NewNode builds an empty node.
func NewNode(t T, variants ...Variant) *Node {
	t.Helper()
	if os.Getenv(isolationVariable) == "" {
		Skip(t, "a private mount namespace (root, or user namespaces)")
	}
	n := &Node{t: t, id: rand.Uint64(), contents: map[string]map[string]string{}, joins: map[string]func(int){}}
	base, err := os.MkdirTemp("", "unstick")
	n.Must(err)
	n.Base, err = filepath.EvalSymlinks(base)
	n.Must(err)
	t.Cleanup(n.destroy)
	if !slices.Contains(variants, NoLoops) {
		t.Cleanup(n.detachLoops)
	}
	if slices.Contains(variants, OnDisk) {
		n.Bind(n.Base, n.Base)
	} else {
		n.Tmpfs(n.Base)
	}
	n.Propagate(unix.MS_PRIVATE, n.Base)
	n.Root, n.Host = n.Mkdir(n.Base, "kubelet"), n.Mkdir(n.Base, "host")
	n.Mkdir(n.Root, "pods")
	n.Propagate(unix.MS_SHARED, n.Bind(n.Host, n.Host))
	n.Bind(n.Root, n.Root)
	if !slices.Contains(variants, PrivateRoot) {
		n.Propagate(unix.MS_SHARED, n.Root)
	}
	return n
}

func (n *Node) destroy() {
	n.t.Helper()
	// Private first, so that nothing that a test bound in from outside loses a mount.
	for unix.Mount("", n.Base, "", unix.MS_REC|unix.MS_PRIVATE, "") == nil {
		n.Must(unix.Unmount(n.Base, unix.MNT_DETACH))
	}
	if left := n.Mounts(n.Base); len(left) > 0 {
		n.t.Fatalf("the node is not deleted, because it still has mounts: %v", left)
	}
	n.Must(os.RemoveAll(n.Base))
}

// Must ends the test on an error.
func (n *Node) Must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("fixture: %v", err)
	}
}

func (n *Node) next() int {
	n.counter++
	return n.counter
}

// Mkdir makes a directory and its parents, and returns its path.
func (n *Node) Mkdir(path ...string) string {
	n.t.Helper()
	dir := filepath.Join(path...)
	// Not only MkdirAll, which would hang on a hung mount.
	if err := unix.Mkdir(dir, 0o755); err != nil && !os.IsExist(err) {
		n.Must(os.MkdirAll(dir, 0o755))
	}
	return dir
}

// Write writes a file, makes its parents, and returns its path.
func (n *Node) Write(content string, path ...string) string {
	n.t.Helper()
	file := filepath.Join(path...)
	n.Mkdir(filepath.Dir(file))
	n.Must(os.WriteFile(file, []byte(content), 0o644))
	return file
}

// Symlink makes a symlink to target, and returns its path.
func (n *Node) Symlink(target string, path ...string) string {
	n.t.Helper()
	link := filepath.Join(path...)
	n.Mkdir(filepath.Dir(link))
	n.Must(os.Symlink(target, link))
	return link
}

// Pod makes the directory of a new pod. Its name is the pod's UID, which sorts after those of the node's earlier pods.
// No other node has it: a pod's processes are found by its UID among all of the machine's, other tests' included.
func (n *Node) Pod() string {
	n.t.Helper()
	return n.Mkdir(n.Root, "pods", fmt.Sprintf("0b1e5c7a-%04x-4e8b-9a36-%06x%06x", n.id&0xffff, n.id>>40, n.next()))
}

// EmptyDir makes an emptyDir of a new pod, with a few files in it.
func (n *Node) EmptyDir() string {
	n.t.Helper()
	dir := n.Mkdir(n.Pod(), "volumes", "kubernetes.io~empty-dir", "scratch")
	n.Write("the pod's own", dir, "cache", "page")
	n.Write("the pod's own", dir, "pid")
	return dir
}

// MountPoint makes the empty mount point of a new pod's CSI volume.
func (n *Node) MountPoint() string {
	n.t.Helper()
	return n.Mkdir(n.Pod(), "volumes", "kubernetes.io~csi", "pv", "mount")
}

// HostDir makes a directory of the host with the named files in it, for RequireIntact.
func (n *Node) HostDir(files ...string) string {
	n.t.Helper()
	return n.Fill(n.Mkdir(n.Host, "dir"+strconv.Itoa(n.next())), files...)
}

// Fill writes the named files in dir, for RequireIntact, and returns dir.
func (n *Node) Fill(dir string, files ...string) string {
	n.t.Helper()
	if n.contents[dir] == nil {
		n.contents[dir] = map[string]string{}
	}
	for _, name := range files {
		n.contents[dir][name] = "precious " + strconv.Itoa(n.next())
		n.Write(n.contents[dir][name], dir, name)
	}
	return dir
}
