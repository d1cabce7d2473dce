package mounter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

// CanSafelySkipMountPointCheck is true: Unmount succeeds on a path that is no mount point.
func (*Mounter) CanSafelySkipMountPointCheck() bool { return true }

// Unmount removes exactly one layer from target, and follows a symlink as umount(8) does.
func (m *Mounter) Unmount(target string) error {
	return m.unmount(target, unmount.Options{})
}

// UnmountWithForce is Unmount, except that it detaches a mount whose server has been silent for the whole timeout.
func (m *Mounter) UnmountWithForce(target string, umountTimeout time.Duration) error {
	return m.unmount(target, unmount.Options{Force: true, ForceAfter: umountTimeout})
}

func (m *Mounter) unmount(target string, options unmount.Options) error {
	options.DelegateFor = m.delegateFor
	err := unmount.Layer(context.Background(), m.Engine, target, options)
	switch {
	case errors.Is(err, unmount.ErrNotMounted):
		if info, _ := dirfd.StatTarget(target); info.Type == unix.S_IFBLK && isSourceOfMount(target) {
			// umount(8) also takes a device for its mount.
			return report.PathError("unmount", target, runUmount("--", target))
		}
		return nil
	case errors.Is(err, unix.ENOENT):
		return report.PathError("unmount", target, fmt.Errorf("no mount point specified: %w", unix.ENOENT))
	}
	return err
}

func isSourceOfMount(device string) bool {
	resolved, _ := dirfd.Follow(device) // on failure, the given path alone is compared
	mounts, _ := mounttable.ReadFile(mounttable.OwnInfo)
	for _, m := range mounts {
		if m.Source == device || m.Source != "" && m.Source == resolved {
			return true
		}
	}
	return false
}

// delegateFor picks umount(8) where it does more than the system call.
func (m *Mounter) delegateFor(mounted *mounttable.Mount) unmount.Delegate {
	if !m.commandsOnly() && !HasHelper("umount", mounted.Type) && !m.Engine.Mounts.InUtab(mounted.Point) {
		return nil
	}
	return func(path string) error { return runUmount(path) }
}

// DelegateFor returns the unmount.Options.DelegateFor that unmounts through mounter.
func DelegateFor(eng *engine.Engine, mounter mount.Interface) func(*mounttable.Mount) unmount.Delegate {
	if config, own := Own(mounter); own {
		return (&Mounter{Engine: eng, Config: config}).delegateFor
	}
	return func(*mounttable.Mount) unmount.Delegate { return mounter.Unmount }
}
