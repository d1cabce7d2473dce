package cases

import (
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/unstick/unstick/test/node/cluster"
)

// withDriver has another driver than the example serve the pod's CSI volumes.
func withDriver(driver cluster.Driver, prepare func(*trial) error) func(*trial) error {
	return func(t *trial) error {
		t.Driver = driver
		if err := t.node.StartDriver(driver); err != nil {
			return err
		}
		return prepare(t)
	}
}

func unstaged(t *trial) error {
	p := t.newPod().csi()
	// The kubelet makes that directory although nothing is staged, and never removes it.
	t.Paths = slices.DeleteFunc(t.Paths, func(path string) bool { return path == t.stagedDir(t.Name+"-csi") })
	return p.start()
}

func attached(t *trial) (err error) {
	p := t.newPod().csi()
	t.Attached, err = t.node.AttachCSI(t.Driver, t.Name+"-csi", t.Name+"-csi")
	p.try(err)
	return p.start()
}

// nameWithSlashes has an inline Azure disk. The kubelet hands it to CSI under its URI, which so becomes a part of each subPath's path.
func nameWithSlashes(t *trial) error {
	p := t.newPod()
	image := p.csiImage("disk")
	uri := "/subscriptions/1/resourceGroups/nodes/providers/Microsoft.Compute/disks/" + filepath.Base(image)
	p.mount("disk", corev1.VolumeSource{AzureDisk: &corev1.AzureDiskVolumeSource{
		DiskName: filepath.Base(image), DataDiskURI: uri, Kind: new(corev1.AzureManagedDisk),
	}})
	p.fillDisk("disk", keepsake{Path: image})
	t.Paths = append(t.Paths, t.stagedDir(uri))
	return p.start()
}

// stagedNFS caches no attributes, as is true of any share once its server has been gone for a minute.
func stagedNFS(t *trial) error {
	p, share := t.newPod(), cluster.FlakyNFSServer+":"+t.exported()
	p.hostFile(t.exported("data"))
	p.mount("share", p.claim("share", corev1.PersistentVolumeFilesystem, corev1.PersistentVolumeSource{
		CSI: &corev1.CSIPersistentVolumeSource{Driver: string(t.Driver), VolumeHandle: share},
	}, "vers=4.1", "actimeo=0"))
	p.read = append(p.read, "/share/data")
	t.Paths = append(t.Paths, t.stagedDir(share))
	return p.start()
}
