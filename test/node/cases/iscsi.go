package cases

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/guest"
)

// The least that mkfs.xfs accepts.
const xfsSize = 300 << 20

// healthyISCSI leaves the formatting to the kubelet.
func healthyISCSI(t *trial) error {
	if err := blankDisk(t.hostDir("disk")); err != nil {
		return err
	}
	return t.newPod().iscsi(cluster.Portal, "ext4").start()
}

// lostTarget has XFS, which answers even a stat with EIO once a write to its log has failed.
func lostTarget(t *trial) error {
	image := t.hostDir("disk")
	if err := errors.Join(blankDisk(image), os.Truncate(image, xfsSize), guest.Run("mkfs.xfs", image)); err != nil {
		return err
	}
	if err := t.newPod().iscsi(cluster.FlakyPortal, "xfs").start(); err != nil {
		return err
	}
	if err := cluster.CutOffFlakyPortal(); err != nil {
		return err
	}
	staged := t.stagedISCSI(cluster.FlakyPortal)
	return cluster.Await("the file system to fail", func() error {
		_ = guest.Run("dd", "if=/dev/zero", "of="+staged+"/late", "count=1", "conv=fsync") // it is meant to fail
		if _, err := os.Stat(staged); !errors.Is(err, unix.EIO) {
			return errors.Join(errors.New("it has not"), err)
		}
		return nil
	})
}

// iscsi serves the trial's disk, and fills it and a subPath of it.
func (p *pod) iscsi(portal, fsType string) *pod {
	t, image := p.t, p.t.hostDir("disk")
	t.Target = "iqn.2001-04.com.example:" + t.Name
	t.Attached = corev1.UniqueVolumeName(fmt.Sprintf("kubernetes.io/iscsi/%s:%s:1", portal, t.Target))
	p.try(cluster.ServeDisk(t.Target, image))
	p.try(t.node.MarkAttached(t.Attached))
	p.mount("disk", p.claim("disk", corev1.PersistentVolumeFilesystem, corev1.PersistentVolumeSource{
		ISCSI: &corev1.ISCSIPersistentVolumeSource{TargetPortal: portal, IQN: t.Target, Lun: 1, FSType: fsType},
	}))
	p.fillDisk("disk", keepsake{Path: image, FSType: fsType})
	t.Paths = append(t.Paths, t.stagedISCSI(portal))
	return p
}

func (t *trial) stagedISCSI(portal string) string {
	return filepath.Join(cluster.Root, "plugins/kubernetes.io/iscsi/iface-default", portal+"-"+t.Target+"-lun-1")
}
