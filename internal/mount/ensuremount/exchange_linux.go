package ensuremount

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// detached is a mount that is attached nowhere yet.
type detached struct {
	fd int
	// hasPeers says that an unmount of a layer on it would propagate to the mounts that it was copied from.
	hasPeers bool
}

func (d *detached) close() {
	if d != nil {
		dirfd.Close(d.fd)
	}
}

func (d *detached) attach(point string, flags int) error {
	return os.NewSyscallError("move_mount", unix.MoveMount(d.fd, "", unix.AT_FDCWD, point, unix.MOVE_MOUNT_F_EMPTY_PATH|flags))
}

// copyTop copies the mount that is on top at the target, without its children.
func (c call) copyTop() (*detached, error) {
	if !features.Try(features.OpenTree) {
		return nil, unix.ENOSYS
	}
	fd, err := unix.OpenTree(unix.AT_FDCWD, c.point, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_NO_AUTOMOUNT)
	if err != nil {
		return nil, err
	}
	// A slave still receives what is mounted in its source, and passes nothing back.
	err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Propagation: unix.MS_SLAVE})
	return &detached{fd: fd, hasPeers: err != nil}, nil
}

// exchange puts next in the place of top. Before Linux 6.5 the target is bare between two system calls.
func (c call) exchange(top *mounttable.Mount, next *detached) error {
	if !next.hasPeers && next.attach(c.point, features.MoveMountBeneath) == nil {
		return c.detachTop(top)
	}
	if err := c.detachTop(top); err != nil {
		return err
	}
	return next.attach(c.point, 0)
}

// detachTop lazily unmounts top, unless something else has taken its place.
func (c call) detachTop(top *mounttable.Mount) error {
	if id, _, err := c.top(); err != nil || id != top.ID {
		return fmt.Errorf("%s is no longer the top mount there; try again", top)
	}
	defer c.eng.Mounts.Forget(top)
	return os.NewSyscallError("umount", unix.Unmount(c.point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW))
}

// mountStandIn makes the file system itself read-only, since a container's runtime sets the flags of its own bind.
func (c call) mountStandIn() error {
	const flags = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	return os.NewSyscallError("mount a stand-in", unix.Mount(health.StandInSource, c.point, "tmpfs", flags, "mode=0"))
}

// slipStandInBeneath is mountStandIn beneath the mount that is on the target. It changes nothing if it fails.
func (c call) slipStandInBeneath() error {
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return err
	}
	defer dirfd.Close(config)
	for _, err := range []error{
		unix.FsconfigSetString(config, "source", health.StandInSource),
		unix.FsconfigSetString(config, "mode", "0"),
		unix.FsconfigSetFlag(config, "ro"),
		unix.FsconfigCreate(config),
	} {
		if err != nil {
			return err
		}
	}
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return err
	}
	standIn := &detached{fd: fd}
	defer standIn.close()
	return standIn.attach(c.point, features.MoveMountBeneath)
}
