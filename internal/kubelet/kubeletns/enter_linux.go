package kubeletns

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

// Enter moves the calling thread to the owner's namespace and root directory, for good.
// A Go program cannot move as a whole, so the caller locks the thread first, and then starts a new process from it.
func (o Owner) Enter() error {
	if o.IsOurs() {
		return nil
	}
	if err := o.enter(); err != nil {
		return fmt.Errorf("%s belongs to %s, which %w", report.Quote(o.Root), o.namespace(), cannotEnterError(err))
	}
	return nil
}

// IsOurs reports whether this process is in the owner's namespace already.
func (o Owner) IsOurs() bool { return o.PID == 0 && o.Pin == "" }

func (o Owner) namespace() string {
	if o.Pin != "" {
		return "the mount namespace at " + report.Quote(o.Pin)
	}
	return fmt.Sprintf("the mount namespace of pid %d", o.PID)
}

func (o Owner) file() string { return cmp.Or(o.Pin, procDir(o.PID)+"/ns/mnt") }

func (o Owner) enter() error {
	namespace, err := unix.Open(o.file(), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer dirfd.Close(namespace)
	if o.Pin != "" {
		return join(namespace)
	}
	root, err := unix.Open(procDir(o.PID)+"/root", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer dirfd.Close(root)
	if err := join(namespace); err != nil {
		return err
	}
	if err := unix.Fchdir(root); err != nil {
		return err
	}
	return unix.Chroot(".")
}

func join(namespace int) error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	return unix.Setns(namespace, unix.CLONE_NEWNS)
}
