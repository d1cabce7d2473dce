package scratchnode

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Sysfs returns a stand-in for /sys that has the kernel's own debugfs and fusectl, whether the machine mounts those or not.
// It lies outside the node, so that no deletion can reach them.
func (n *Node) Sysfs() string {
	n.t.Helper()
	NeedRoot(n.t)
	dir, err := os.MkdirTemp("", "unstick-sysfs")
	n.Must(err)
	n.Tmpfs(dir)
	n.t.Cleanup(func() { n.Must(errors.Join(unix.Unmount(dir, unix.MNT_DETACH), os.Remove(dir))) })
	n.Mount("debugfs", "debugfs", 0, "", dir, "kernel/debug")
	n.Mount("fusectl", "fusectl", 0, "", dir, "fs/fuse/connections")
	return dir
}
