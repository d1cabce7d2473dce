package scratchnode

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Mount mounts on a directory, which it makes if need be, and returns its path.
func (n *Node) Mount(source, fstype string, flags uintptr, data string, path ...string) string {
	n.t.Helper()
	target := filepath.Join(path...)
	err := unix.Mount(source, target, fstype, flags, data)
	if errors.Is(err, unix.ENOENT) {
		err = unix.Mount(source, n.Mkdir(target), fstype, flags, data)
	}
	if err != nil {
		n.Must(fmt.Errorf("mount %s %s on %s: %w", fstype, source, target, err))
	}
	return target
}

// Tmpfs mounts a new tmpfs.
func (n *Node) Tmpfs(path ...string) string {
	n.t.Helper()
	return n.Mount("tmpfs", "tmpfs", 0, "", path...)
}

// Bind binds a directory.
func (n *Node) Bind(source string, path ...string) string {
	n.t.Helper()
	return n.Mount(source, "", unix.MS_BIND, "", path...)
}

// ReadOnlyBind binds a directory read-only. The copies that the bind propagates keep their source's flags.
func (n *Node) ReadOnlyBind(source string, path ...string) string {
	n.t.Helper()
	return n.Mount("", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "", n.Bind(source, path...))
}

// RecursiveBind binds a directory with the mounts under it.
func (n *Node) RecursiveBind(source string, path ...string) string {
	n.t.Helper()
	return n.Mount(source, "", unix.MS_BIND|unix.MS_REC, "", path...)
}

// BindFile binds a file or a device's node on an empty file, which it makes if need be.
func (n *Node) BindFile(source string, path ...string) string {
	n.t.Helper()
	if _, err := os.Lstat(filepath.Join(path...)); err != nil {
		n.Write("", path...)
	}
	return n.Bind(source, path...)
}

// Propagate sets a mount's propagation, such as unix.MS_SHARED.
func (n *Node) Propagate(kind uintptr, path string) {
	n.t.Helper()
	n.Must(unix.Mount("", path, "", kind, ""))
}

// HideMounts binds the kubelet root over itself. On a PrivateRoot node, that hides all its mounts.
func (n *Node) HideMounts() {
	n.t.Helper()
	n.Bind(n.Root, n.Root)
}
