package heal

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// A workload can put a symlink anywhere in its container and its volumes, at any moment. So every path is opened
// without following one, and all that comes after works on the descriptor.

var (
	errOldKernel = errors.New("healing needs Linux 5.12, and a seccomp profile that allows openat2, open_tree and mount_setattr")
	errMoved     = errors.New("its path no longer leads to it; try again")
)

func openBeneath(dir int, path string, resolve uint64) (int, error) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | resolve}
	fd, err := unix.Openat2(dir, cmp.Or(path, "."), &how)
	switch {
	case errors.Is(err, unix.ENOSYS):
		return -1, errOldKernel
	case errors.Is(err, unix.ELOOP):
		return -1, fmt.Errorf("%s leads through a symlink", report.Quote(path))
	case errors.Is(err, unix.EXDEV):
		return -1, fmt.Errorf("%s leads into another mount", report.Quote(path))
	case err != nil:
		return -1, fmt.Errorf("open %s: %w", report.Quote(path), err)
	}
	return fd, nil
}

// openIn opens the root of m, which a process's table lists.
func openIn(pid int, m *mounttable.Mount) (int, error) { return openMount(procDir(pid)+"/root", m) }

// openMount opens the root of m, whose mount point is relative to the directory root.
func openMount(root string, m *mounttable.Mount) (int, error) {
	dir, err := unix.Open(root, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: root, Err: err}
	}
	defer dirfd.Close(dir)
	fd, err := openBeneath(dir, m.Point[1:], 0)
	if err != nil {
		return -1, err
	}
	if id, err := dirfd.MountID(fd, ""); err != nil || id != m.ID {
		dirfd.Close(fd)
		return -1, cmp.Or(err, errMoved)
	}
	return fd, nil
}

func openNamespaceOf(pid int) (int, error) {
	namespace, err := unix.Open(procDir(pid)+"/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open the mount namespace of pid %d: %w", pid, err)
	}
	return namespace, nil
}

// enterNamespaceOf moves this thread into a process's mount namespace. The thread must be thrown away afterwards.
func enterNamespaceOf(pid int) error {
	namespace, err := openNamespaceOf(pid)
	if err != nil {
		return err
	}
	defer dirfd.Close(namespace)
	return os.NewSyscallError("setns", unix.Setns(namespace, unix.CLONE_NEWNS))
}

var mountAttributes = map[uintptr]uint64{
	unix.MS_RDONLY:      unix.MOUNT_ATTR_RDONLY,
	unix.MS_NOSUID:      unix.MOUNT_ATTR_NOSUID,
	unix.MS_NODEV:       unix.MOUNT_ATTR_NODEV,
	unix.MS_NOEXEC:      unix.MOUNT_ATTR_NOEXEC,
	unix.MS_NOSYMFOLLOW: unix.MOUNT_ATTR_NOSYMFOLLOW,
	unix.MS_NODIRATIME:  unix.MOUNT_ATTR_NODIRATIME,
	unix.MS_NOATIME:     unix.MOUNT_ATTR_NOATIME,
	unix.MS_STRICTATIME: unix.MOUNT_ATTR_STRICTATIME,
}

// clone makes the new mount, attached nowhere. It has its flags before any container can see it.
func (g graft) clone() (int, error) {
	if !features.Try(features.MountSetattr) {
		return -1, errOldKernel
	}
	source, err := g.open()
	if err != nil {
		return -1, err
	}
	defer dirfd.Close(source)
	attributes := unix.MountAttr{Propagation: unix.MS_PRIVATE}
	if g.receives {
		attributes.Propagation = unix.MS_SLAVE
	}
	for flag, attribute := range mountAttributes {
		if g.flags&flag != 0 {
			attributes.Attr_set |= attribute
		}
	}
	if g.flags&(unix.MS_NOATIME|unix.MS_RELATIME|unix.MS_STRICTATIME) != 0 {
		attributes.Attr_clr = unix.MOUNT_ATTR__ATIME
	}
	fd, err := unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err == nil {
		if err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &attributes); err == nil {
			return fd, nil
		}
		dirfd.Close(fd)
	}
	if errors.Is(err, unix.ENOSYS) {
		return -1, errOldKernel
	}
	return -1, features.ExplainPrivilege(fmt.Errorf("copy the mount on %s: %w", report.Quote(g.from.Point), err))
}

// open never makes a path that is missing: an empty directory would pass for the pod's data.
func (g graft) open() (int, error) {
	root, err := openMount("/", g.from)
	if err != nil || g.path == "" {
		return root, err
	}
	defer dirfd.Close(root)
	return openBeneath(root, g.path, unix.RESOLVE_NO_XDEV)
}

// attach mounts a detached tree on an open file.
func attach(tree, target, flags int) error {
	return os.NewSyscallError("move_mount", unix.MoveMount(tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH|flags))
}
