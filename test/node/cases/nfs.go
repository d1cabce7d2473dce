package cases

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/guest"
	"github.com/unstick/unstick/test/node/kernel"
)

// nestedExport makes the subPath a directory that the server has bound in from
// another file system. On the client that is an automount trigger.
func nestedExport(t *trial) error {
	if err := startOnNestedExport(t); err != nil {
		return err
	}
	return t.countSubPaths(1)
}

// stackedSubPath leaves the pod as a kubelet would that bound the trigger
// itself: whoever opens that bind stacks a second mount on it.
func stackedSubPath(t *trial) error {
	if err := startOnNestedExport(t); err != nil {
		return err
	}
	mounts, err := kernel.Mounts(t.dir("volume-subpaths"))
	if err != nil {
		return err
	}
	if len(mounts) == 0 {
		return errors.New("the pod has no subPath mount")
	}
	target := mounts[0].Path
	if err := unix.Unmount(target, 0); err != nil {
		return fmt.Errorf("unmount %s: %w", target, err)
	}
	if err := bindTrigger(t.nfsVolume(), t.hostDir("view"), target); err != nil {
		return fmt.Errorf("bind the trigger on %s: %w", target, err)
	}
	if _, err := os.ReadDir(target); err != nil {
		return err
	}
	return t.countSubPaths(2)
}

func startOnNestedExport(t *trial) error {
	disk, sub := t.hostDir("disk"), t.exported("sub")
	if err := errors.Join(mountTmpfs(disk), os.Mkdir(disk+"/dir", 0o755), os.MkdirAll(sub, 0o755)); err != nil {
		return err
	}
	if err := guest.Run("mount", "--bind", disk+"/dir", sub); err != nil {
		return err
	}
	if err := cluster.ExportNested(sub); err != nil {
		return err
	}
	return t.newPod().nfs(cluster.NFSServer).start()
}

// bindTrigger goes through view, a new bind of the volume in which the trigger has not fired yet.
func bindTrigger(volume, view, target string) (err error) {
	if err := errors.Join(os.Mkdir(view, 0o755), unix.Mount(volume, view, "", unix.MS_BIND, "")); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unix.Unmount(view, unix.MNT_DETACH)) }()
	// O_PATH does not fire it.
	fd, err := unix.Open(view+"/sub", unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(unix.Mount(fmt.Sprint("/proc/self/fd/", fd), target, "", unix.MS_BIND, ""), unix.Close(fd))
}

func (t *trial) countSubPaths(want int) error {
	mounts, err := kernel.Mounts(t.dir("volume-subpaths"))
	if err == nil && len(mounts) != want {
		t.problem(fmt.Sprintf("had %s, not %d", count(len(mounts), "subPath mount"), want))
	}
	return err
}

// flakyNFS uses the address that its round cuts off.
func flakyNFS(options ...string) func(*trial) error {
	return func(t *trial) error { return t.newPod().nfs(cluster.FlakyNFSServer, options...).start() }
}
