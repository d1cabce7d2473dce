package cases

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/kernel"
)

func deadFUSE(t *trial) error { return t.newPod().startWithDeadFUSE() }

func deadFUSEAmongVolumes(t *trial) error {
	return t.newPod().secret().nfs(cluster.NFSServer).csi().startWithDeadFUSE()
}

// startWithDeadFUSE has the container mount FUSE and close the connection, as a sidecar that crashed.
func (p *pod) startWithDeadFUSE() error {
	err := p.emptyDir().mounts(
		"mkdir /scratch/bucket",
		"mount -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 dead /scratch/bucket 3<>/dev/fuse",
	).start()
	if err != nil {
		return err
	}
	if _, err := os.Stat(p.t.inEmptyDir("bucket")); !errors.Is(err, unix.ENOTCONN) {
		return errors.Join(errors.New("the host does not see a dead mount"), err)
	}
	return nil
}

func deadFUSEAndHostBind(t *trial) error {
	return t.newPod().hostPath("same").mounts("mkdir /scratch/same", "mount --bind /same /scratch/same").startWithDeadFUSE()
}

// hostBind has the container bind two host directories: one from the emptyDir's
// own file system, which st_dev does not give away, and one from another.
func hostBind(t *trial) error {
	if err := mountTmpfs(t.hostDir("other")); err != nil {
		return err
	}
	err := t.newPod().emptyDir().hostPath("same").hostPath("other").mounts(
		"mkdir /scratch/same /scratch/other",
		"mount --bind /same /scratch/same",
		"mount --bind /other /scratch/other",
	).start()
	if err != nil {
		return err
	}
	mounts, err := kernel.Mounts(t.inEmptyDir(""))
	if err == nil && len(mounts) != 2 {
		return fmt.Errorf("the host sees %d of the 2 binds", len(mounts))
	}
	return err
}

func mountTmpfs(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, ""); err != nil {
		return fmt.Errorf("mount a tmpfs on %s: %w", dir, err)
	}
	return nil
}
