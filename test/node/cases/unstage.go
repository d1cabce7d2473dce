package cases

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/unstick/unstick/test/node/guest"
	"github.com/unstick/unstick/test/node/kernel"
)

// onOwnDisk has a CSI volume whose image lies on a file system of its own, which can be frozen without stopping another volume.
func onOwnDisk(t *trial) error {
	const script = `set -e; mkfs.ext4 -q "$1.img" 64M; mkdir "$1"; mount "$1.img" "$1"; cp "$2" "$1/volume"; mount --bind "$1/volume" "$2"`
	p := t.newPod().csi()
	p.try(guest.Run("sh", "-c", script, "sh", t.hostDir("disk"), t.Images[0]))
	return p.start()
}

// killDriverInUnstage kills the driver after its unmount has begun, and before it has detached the disk.
// The freeze keeps it there, since ext4 writes its superblock as it is unmounted.
func killDriverInUnstage(t *trial) error {
	freeze := func(flag string) error { return guest.Run("fsfreeze", flag, t.hostDir("disk")) }
	staging := filepath.Join(t.stagedDir(t.Name+"-csi"), "globalmount")
	if err := errors.Join(guest.Run("sync", "--file-system", staging), freeze("--freeze")); err != nil {
		return err
	}
	ended, err := t.deleteAndAwaitExit()
	if err != nil {
		return errors.Join(err, freeze("--unfreeze"))
	}
	began, err := t.expect("unstage began", ended, func() (bool, error) {
		mounts, err := kernel.Mounts(staging)
		return len(mounts) == 0, err
	})
	if !began {
		return errors.Join(err, freeze("--unfreeze"))
	}
	loops, err := t.loopsLeft()
	if _, statErr := os.Stat(staging); loops != 1 || statErr != nil {
		return errors.Join(errors.New("the unstage had ended before the driver could be killed"), err, statErr, freeze("--unfreeze"))
	}
	if err := t.node.KillExampleDriver(func() error { return freeze("--unfreeze") }); err != nil {
		return err
	}
	return t.awaitGone(time.Now(), usualLimit)
}
