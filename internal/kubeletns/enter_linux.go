package kubeletns

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/report"
)

// Enter moves the calling thread to the owner's namespace and root directory, for good.
// The caller has locked the thread, and starts a process from it: a Go program cannot move as a whole.
func (o Owner) Enter() error {
	if o.PID == 0 {
		return nil
	}
	if err := o.enter(); err != nil {
		return fmt.Errorf("%s belongs to the mount namespace of pid %d, which %w", report.Quote(o.Root), o.PID, closed(err))
	}
	return nil
}

func (o Owner) enter() error {
	namespace, err := unix.Open(procDir(o.PID)+"/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer at.Close(namespace)
	root, err := unix.Open(procDir(o.PID)+"/root", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer at.Close(root)
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Setns(namespace, unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Fchdir(root); err != nil {
		return err
	}
	return unix.Chroot(".")
}
