package heal

import (
	"cmp"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mountns"
)

// Before Linux 6.15 nothing can be mounted on a detached mount. So trees are put together in a mount namespace
// that lasts for a moment, and that no workload can see.

// scratchName is where inScratch attaches its mount, relative to the working directory.
const scratchName = "tree"

// inScratch attaches a detached mount in a new namespace, which enter moves the thread to, and runs work there.
func inScratch(enter func() error, mount int, work func() error) error {
	return mountns.OnSpareThread(func() error {
		home, err := unix.Open("/proc/thread-self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return os.NewSyscallError("open the mount namespace", err)
		}
		defer dirfd.Close(home)
		// The namespace has a copy of every pod's mounts. Leaving it drops them at once, and propagates nothing.
		defer unix.Setns(home, unix.CLONE_NEWNS) //nolint:errcheck // they go with the thread in any case
		if err := enter(); err != nil {
			return err
		}
		if err := mountns.Isolate(); err != nil {
			return err
		}
		if err := makeMountPointFor(mount); err != nil {
			return fmt.Errorf("make a scratch mount point: %w", err)
		}
		if err := unix.MoveMount(mount, "", unix.AT_FDCWD, scratchName, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return os.NewSyscallError("move_mount", err)
		}
		return work()
	})
}

// makeMountPointFor changes to a new tmpfs, and makes scratchName there, as a directory or a file.
func makeMountPointFor(mount int) error {
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return err
	}
	defer dirfd.Close(config)
	if err := unix.FsconfigCreate(config); err != nil {
		return err
	}
	tmpfs, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer dirfd.Close(tmpfs)
	root, statErr := dirfd.Stat(mount, "")
	if err := cmp.Or(statErr, unix.MoveMount(tmpfs, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH), unix.Fchdir(tmpfs)); err != nil {
		return err
	}
	if root.Type == unix.S_IFDIR {
		return unix.Mkdirat(tmpfs, scratchName, 0o700)
	}
	return unix.Mknodat(tmpfs, scratchName, unix.S_IFREG|0o600, 0)
}

// build returns the grafts as one detached tree. With lock, not even the root of a user namespace can change their flags.
func build(grafts []graft, lock bool) (tree int, err error) {
	if len(grafts) == 1 && !lock {
		return grafts[0].clone()
	}
	clones := make([]int, len(grafts))
	for i, g := range grafts {
		if clones[i], err = g.clone(); err != nil {
			return -1, err
		}
		defer dirfd.Close(clones[i])
	}
	enter := mountns.Unshare
	if lock {
		enter = enterForeignNamespace
	}
	err = inScratch(enter, clones[0], func() (err error) {
		for i, g := range grafts[1:] {
			target, err := openBeneath(clones[0], g.at, 0)
			if err != nil {
				return err
			}
			err = attach(clones[i+1], target, 0)
			if dirfd.Close(target); err != nil {
				return err
			}
		}
		// The kernel locks each mount that it copies from a namespace with another owner.
		if lock {
			if err := mountns.Unshare(); err != nil {
				return err
			}
		}
		tree, err = unix.OpenTree(unix.AT_FDCWD, scratchName, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		return os.NewSyscallError("open_tree", err)
	})
	return tree, err
}

// enterForeignNamespace moves the thread to a new mount namespace that a new user namespace owns. A process with
// threads cannot make one, so a child does. Being traced, it stops before its program's first instruction.
func enterForeignNamespace() error {
	child, err := os.StartProcess("/proc/self/exe", []string{"unstick-namespace"}, &os.ProcAttr{Env: []string{}, Sys: &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS, Ptrace: true, Pdeathsig: unix.SIGKILL,
	}})
	if err != nil {
		return fmt.Errorf("make a user namespace in which to lock the flags: %w", err)
	}
	defer func() {
		_ = child.Kill() // it fails only for a child that has ended
		// The first wait may only report the stop.
		var status unix.WaitStatus
		for err := error(unix.EINTR); err == unix.EINTR || err == nil && status.Stopped(); { //nolint:errorlint // it is a bare errno
			_, err = unix.Wait4(child.Pid, &status, 0, nil)
		}
		_ = child.Release() // it only closes a descriptor
	}()
	return enterNamespaceOf(child.Pid)
}

// propagateBeneath puts a detached mount beneath what is on a shared directory's entry, where move_mount cannot.
// It mounts on the same entry in a peer of that directory, and the kernel slips each propagated copy under what it meets.
func propagateBeneath(tree int, point string) error {
	dir, name := dirfd.Split(point)
	peer, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer dirfd.Close(peer)
	return inScratch(mountns.Unshare, peer, func() error {
		return os.NewSyscallError("move_mount", unix.MoveMount(tree, "", peer, name, unix.MOVE_MOUNT_F_EMPTY_PATH))
	})
}
