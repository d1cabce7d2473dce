package mountns

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Empty is a mount namespace without mounts. It is made at its first use and then kept, since making one copies
// the whole mount table. The zero value is ready for use.
type Empty struct {
	mu   sync.Mutex
	fd   int
	made bool
}

// Run runs work on a thread that is in the namespace.
func (n *Empty) Run(work func() error) error {
	return OnSpareThread(func() error {
		if err := n.enter(); err != nil {
			return features.ExplainPrivilege(err)
		}
		return work()
	})
}

func (n *Empty) enter() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.made && unix.Setns(n.fd, unix.CLONE_NEWNS) == nil {
		return nil
	}
	if err := Unshare(); err != nil {
		return err
	}
	fd, err := unix.Open("/proc/thread-self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open the new mount namespace: %s", err.Error())
	}
	// Entering a namespace moves to its real root, out of any chroot, so that all of it can be dropped.
	reusable := unix.Setns(fd, unix.CLONE_NEWNS) == nil
	emptied, err := dropMounts()
	for emptied && unix.Setns(fd, unix.CLONE_NEWNS) == nil && Isolate() == nil && unix.Unmount("/", unix.MNT_DETACH) == nil {
		continue // the root was a stack, and that was its next layer
	}
	// A namespace that is not empty would keep other pods' file systems alive, so it ends with the thread.
	if emptied && reusable && !n.made {
		n.fd, n.made = fd, true
		return nil
	}
	dirfd.Close(fd)
	return err
}

// dropMounts detaches what it can in the thread's new namespace, and reports whether that was everything.
func dropMounts() (emptied bool, err error) {
	if err := Isolate(); err != nil {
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
