package cases

import (
	"errors"
	"os"

	corev1 "k8s.io/api/core/v1"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/guest"
)

// reusedExtents gives the pod a new logical volume that lies where a removed one's ext4 was. LVM zeroes only its
// start, so an old backup superblock still has its magic number. The kubelet has to format it all the same.
func reusedExtents(t *trial) error {
	const volume = "/dev/pool/data"
	const script = `set -e; disk=$(losetup --find --show "$1")
		vgcreate pool $disk
		lvcreate --name old --size 32m pool; mkfs.ext4 -q -b 1024 /dev/pool/old; udevadm settle; lvremove --yes pool/old
		lvcreate --yes --name data --size 32m pool
		! blkid --probe ` + volume + ` || exit 1
		od -An -tx2 -j $((8193 * 1024 + 56)) -N2 ` + volume + ` | grep ef53`
	image := t.hostDir("disk")
	if err := errors.Join(blankDisk(image), os.Truncate(image, 2*diskSize), guest.Run("sh", "-c", script, "sh", image)); err != nil {
		return err
	}
	p := t.newPod()
	p.mount("disk", p.claim("disk", corev1.PersistentVolumeFilesystem, corev1.PersistentVolumeSource{
		Local: &corev1.LocalVolumeSource{Path: volume},
	}))
	p.fillDisk("disk", keepsake{Path: volume})
	t.Paths = append(t.Paths, cluster.Root+"/plugins/kubernetes.io/local-volume/mounts/"+t.Name+"-disk")
	return p.start()
}
