package heal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/sys/mountns"
)

// The new mount is always attached before the old one goes, so that no reader ever sees the directory beneath them.

// replace takes a step. It returns a descriptor of the old mount, which keeps that one's ID from being reused.
func (h *healer) replace(ctx context.Context, f *facts, s step) (old int, err error) {
	if len(s.tree) == 0 {
		return h.finishOnNode(s)
	}
	root, lock := "/", false
	if s.in != nil {
		root, lock = procDir(s.in.pid)+"/root", s.in.ownUsers
	}
	tree, err := build(s.tree, lock)
	if err != nil {
		return -1, err
	}
	defer dirfd.Close(tree)
	// A lookup in the volume may have taken so long that the pod has been torn down meanwhile.
	if ctx.Err() != nil {
		return -1, context.Cause(ctx)
	}
	if old, err = openMount(root, s.old); err != nil {
		return -1, err
	}
	if s.in != nil {
		err = swapInContainer(s, tree, old)
	} else {
		err = h.swapOnNode(f, s, tree, old)
	}
	if err != nil {
		dirfd.Close(old)
		return -1, err
	}
	return old, nil
}

// slipBeneath fails before Linux 6.5, and on a mount that a user namespace has locked.
func slipBeneath(tree, old int) bool {
	return features.Try(features.MoveBeneath) && attach(tree, old, features.MoveMountBeneath) == nil
}

func swapInContainer(s step, tree, old int) error {
	// The container's own /proc may be missing, or anything that the workload has put there.
	descriptors, err := unix.Open("/proc/self/fd", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open /proc/self/fd", err)
	}
	defer dirfd.Close(descriptors)
	return mountns.OnSpareThread(func() error {
		// Should the PID have been reused, the kernel refuses to mount on old from that other namespace.
		if err := enterNamespaceOf(s.in.pid); err != nil {
			return err
		}
		if err := unix.Fchdir(descriptors); err != nil {
			return os.NewSyscallError("fchdir", err)
		}
		switch {
		case slipBeneath(tree, old):
			return os.NewSyscallError("umount", unix.Unmount(strconv.Itoa(old), unix.MNT_DETACH))
		case !s.mayStack:
			return fmt.Errorf("it has %d layers already, since this kernel can only mount on top of a dead one", maxLayers)
		case strings.HasSuffix(s.old.Root, deletedMark):
			return errors.New("this kernel can only mount on top of it, and takes its root for deleted")
		}
		return attach(tree, old, 0)
	})
}

// swapOnNode never stacks: the old mount is a peer of other pods' mounts, which would all get the layer.
func (h *healer) swapOnNode(f *facts, s step, tree, old int) error {
	if !slipBeneath(tree, old) {
		if f.own.Parent(s.old).PeerGroup() == 0 {
			return errors.New("before Linux 6.5 the kubelet's directory has to be a shared mount")
		}
		if err := propagateBeneath(tree, s.old.Point); err != nil {
			return err
		}
	}
	return h.detachOnNode(s, old)
}

// finishOnNode takes the old mount off a successor that an earlier healer has put beneath it.
func (h *healer) finishOnNode(s step) (old int, err error) {
	if old, err = openMount("/", s.old); err != nil {
		return -1, err
	}
	if err := h.detachOnNode(s, old); err != nil {
		dirfd.Close(old)
		return -1, err
	}
	return old, nil
}

func (h *healer) detachOnNode(s step, old int) error {
	defer h.eng.Mounts.Forget(s.old)
	return os.NewSyscallError("umount", unix.Unmount(dirfd.ProcPath(old), unix.MNT_DETACH))
}
