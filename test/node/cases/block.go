package cases

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/unstick/unstick/test/node/guest"
)

type blockPart int

const (
	deviceNode blockPart = 1 << iota
	mapFile
)

// blockWithout maps a local disk and then removes parts of the mapping, while
// the kubelet's loop device still holds them.
func blockWithout(parts blockPart) func(*trial) error {
	return func(t *trial) error {
		image, node := t.hostDir("disk"), "/dev/disk-"+t.Name
		if err := plugIn(image, node); err != nil {
			return err
		}
		p := t.newPod()
		p.device(image, "disk", corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: node}})
		if err := p.start(); err != nil {
			return err
		}
		if len(t.Loops) != 1 {
			return fmt.Errorf("the pod has %d loop devices, not 1", len(t.Loops))
		}
		var err error
		if parts&deviceNode != 0 {
			err = os.Remove(node)
		}
		if parts&mapFile != 0 {
			err = errors.Join(err, unix.Unmount(t.Paths[0], unix.MNT_DETACH), os.Remove(t.Paths[0]))
		}
		return err
	}
}

// plugIn makes image a disk with a device node of its own.
func plugIn(image, node string) error {
	if err := blankDisk(image); err != nil {
		return err
	}
	loop, err := exec.Command("losetup", "--find", "--show", image).Output()
	if err != nil {
		return fmt.Errorf("losetup %s: %w", image, err)
	}
	return guest.Run("cp", "--archive", string(bytes.TrimSpace(loop)), node)
}
