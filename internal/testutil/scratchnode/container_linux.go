package scratchnode

import (
	"errors"

	"golang.org/x/sys/unix"
)

func init() { Register("container", contain) }

// StartContainer is Start in the place of a CSI driver without hostPID: in a mount namespace
// that shares the node's mounts, and with a PID namespace and a /proc of its own.
func (n *Node) StartContainer(role string, args ...string) *Process {
	n.t.Helper()
	NeedRoot(n.t)
	return n.StartIn(unix.CLONE_NEWNS|unix.CLONE_NEWPID, "container", append([]string{role}, args...)...)
}

func contain(args []string, ready func()) error {
	// Everything outside a node is private already, so the new /proc propagates nowhere.
	if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return errors.Join(errors.New("mount /proc"), err)
	}
	return roles[args[0]](args[1:], ready)
}
