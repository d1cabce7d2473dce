package evict

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// onSpareThread runs work on a thread that has its own root and working directory, and ends with the work.
func onSpareThread(work func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// /proc/self shows the main thread, so that one must stay where it is.
			// While it is locked here, the next goroutine gets another.
			defer runtime.UnlockOSThread()
			result <- onSpareThread(work)
			return
		}
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			result <- fmt.Errorf("unshare is denied: %w", err)
			return
		}
		result <- work()
	}()
	return <-result
}

// empty keeps one empty namespace for the life of the process, since making one copies the whole mount table.
var empty struct {
	sync.Mutex
	fd   int
	made bool
}

func inEmptyNamespace(work func() error) error {
	return onSpareThread(func() error {
		if err := enterEmptyNamespace(); err != nil {
			return features.ExplainPrivilege(err)
		}
		return work()
	})
}

func enterEmptyNamespace() error {
	empty.Lock()
	defer empty.Unlock()
	if empty.made && unix.Setns(empty.fd, unix.CLONE_NEWNS) == nil {
		return nil
	}
	if err := unshareMounts(); err != nil {
		return err
	}
	fd, err := unix.Open("/proc/thread-self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open the new mount namespace: %s", err.Error())
	}
	// Entering a namespace moves to its real root, out of any chroot, so that all of it can be dropped.
	reusable := unix.Setns(fd, unix.CLONE_NEWNS) == nil
	emptied, err := dropMounts()
	for emptied && unix.Setns(fd, unix.CLONE_NEWNS) == nil && isolate() == nil && unix.Unmount("/", unix.MNT_DETACH) == nil {
		continue // the root was a stack, and that was its next layer
	}
	// A namespace that is not empty would keep other pods' file systems alive, so it ends with the thread.
	if emptied && reusable && !empty.made {
		empty.fd, empty.made = fd, true
		return nil
	}
	dirfd.Close(fd)
	return err
}

func unshareMounts() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("unshare is denied: %w", err)
	}
	return nil
}

// isolate must succeed before anything is unmounted in a new namespace: otherwise the unmount reaches the host.
func isolate() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make a new mount namespace private: %w", err)
	}
	return nil
}

// dropMounts detaches what it can in the thread's new namespace, and reports whether that was everything.
func dropMounts() (emptied bool, err error) {
	if err := isolate(); err != nil {
		return false, err
	}
	if unix.Unmount("/", unix.MNT_DETACH) == nil {
		return true, nil
	}
	// The root cannot be detached if it is an initramfs, or is locked in a user namespace.
	mounts, err := mounttable.ReadFile(mounttable.OwnInfo)
	if err != nil {
		return false, err
	}
	slices.SortFunc(mounts, func(a, b mounttable.Mount) int { return cmp.Compare(len(a.Point), len(b.Point)) })
	for _, m := range mounts {
		// From the outside in, so that no lookup enters a hung mount. One that stays makes the eviction say busy.
		_ = unix.Unmount(m.Point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	return false, nil
}
