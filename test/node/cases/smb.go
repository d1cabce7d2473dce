package cases

import (
	"errors"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/kernel"
)

// smbOutage is how long the server stays away after the pod's container has ended.
const smbOutage = 30 * time.Second

// smbShare starts two pods on one staged share, each with a subPath. The second goes on reading.
func smbShare(t *trial) error {
	p := t.newPod()
	p.hostFile(filepath.Join(cluster.Share, "data"))
	p.hostFile(filepath.Join(cluster.Share, "sub/data"))
	p.try(cluster.StartSamba())
	// Without cached attributes, each call asks the server.
	p.claim("csi", corev1.PersistentVolumeFilesystem, corev1.PersistentVolumeSource{
		CSI: &corev1.CSIPersistentVolumeSource{Driver: string(t.Driver), VolumeHandle: cluster.SMBShare},
	}, "guest", "actimeo=0", "closetimeo=0")
	t.sharer = &trial{Name: t.Name + "-sharer", node: t.node, Paths: []string{t.stagedDir(cluster.SMBShare)}}
	reader := t.sharer.newPod().csiOf(t.Name)
	reader.pause = 3
	if err := p.csiOf(t.Name).start(); err != nil {
		return err
	}
	return reader.start()
}

// deleteDuringOutage lets the first pod go at any time until the limit after the server's return.
// The second must keep its mounts, and read again in the same container.
func deleteDuringOutage(t *trial) error {
	reader := t.sharer
	mounts, mountsErr := kernel.Mounts(string(reader.UID))
	container, err := reader.containerCgroup()
	if err := errors.Join(err, mountsErr, cluster.StopSamba(), reader.awaitFailedRead()); err != nil {
		return err
	}
	ended, err := t.deleteAndAwaitExit()
	if err != nil {
		return err
	}
	back := make(chan error, 1)
	time.AfterFunc(smbOutage, func() { back <- cluster.StartSamba() })
	if err := errors.Join(t.awaitGone(ended, smbOutage+usualLimit), <-back); err != nil {
		return err
	}
	if reads, err := t.expect("the other pod read again", time.Now(), reader.lastReadIsRight); !reads {
		return err
	}
	if err := errors.Join(t.checkKept(mounts), t.checkNotRestarted(container), deleteWithin(usualLimit)(reader)); err != nil {
		return err
	}
	t.include("the other pod", reader)
	return t.checkData()
}
