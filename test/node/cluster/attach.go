package cluster

import (
	"crypto/sha256"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file stands in for the attach-detach controller and a driver's attacher.

// AttachedTo is the key in an attachment's metadata that holds the node's name.
const AttachedTo = "attachedTo"

// MarkAttached lets the kubelet mount a volume of a plugin that attaches.
func (n *Node) MarkAttached(volume corev1.UniqueVolumeName) error {
	return Await("the node's status to be updated", func() error {
		node, err := Get[corev1.Node](n.API, nodePath)
		if err != nil {
			return err
		}
		node.Status.VolumesAttached = append(node.Status.VolumesAttached, corev1.AttachedVolume{Name: volume})
		return Update(n.API, nodePath+"/status", node)
	})
}

// AttachCSI creates the VolumeAttachment that the kubelet waits for, and returns the kubelet's name for the volume.
func (n *Node) AttachCSI(driver Driver, handle, persistentVolume string) (corev1.UniqueVolumeName, error) {
	const attachments = "/apis/storage.k8s.io/v1/volumeattachments"
	attachment := &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("csi-%x", sha256.Sum256([]byte(handle+string(driver)+Name)))},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: string(driver), NodeName: Name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &persistentVolume},
		},
	}
	if err := Create(n.API, attachments, attachment); err != nil {
		return "", err
	}
	attachment.Status = storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: map[string]string{AttachedTo: Name}}
	if err := Update(n.API, attachments+"/"+attachment.Name+"/status", attachment); err != nil {
		return "", err
	}
	volume := corev1.UniqueVolumeName(fmt.Sprintf("kubernetes.io/csi/%s^%s", driver, handle))
	return volume, n.MarkAttached(volume)
}

// InUse reports whether the kubelet still keeps the controller from detaching a volume.
func (n *Node) InUse(volume corev1.UniqueVolumeName) (bool, error) {
	node, err := Get[corev1.Node](n.API, nodePath)
	return err == nil && slices.Contains(node.Status.VolumesInUse, volume), err
}
