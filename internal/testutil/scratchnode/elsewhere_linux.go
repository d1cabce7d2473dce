package scratchnode

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

func init() { Register("bind-elsewhere", bindElsewhere) }

// BindElsewhere binds a directory in a new SlaveNamespace or PrivateNamespace, as a container runtime does.
// The returned process keeps that namespace alive.
func (n *Node) BindElsewhere(where Namespace, source, target string) *Process {
	n.t.Helper()
	return n.StartIn(unix.CLONE_NEWNS, "bind-elsewhere", string(where), source, target)
}

func bindElsewhere(args []string, ready func()) error {
	kind := map[Namespace]uintptr{SlaveNamespace: unix.MS_SLAVE, PrivateNamespace: unix.MS_PRIVATE}[Namespace(args[0])]
	if err := unix.Mount("", "/", "", unix.MS_REC|kind, ""); err != nil {
		return err
	}
	if err := os.MkdirAll(args[2], 0o755); err != nil {
		return err
	}
	if err := unix.Mount(args[1], args[2], "", unix.MS_BIND, ""); err != nil {
		return err
	}
	ready()
	time.Sleep(24 * time.Hour)
	return nil
}
