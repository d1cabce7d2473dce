package scratchnode

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
)

// CSIDriver is the driver that the CSI fixtures name.
const CSIDriver = "disk.csi.example.com"

// PodVolume makes the directory of a pod's volume. plugin is a name within kubernetes.io, such as "nfs".
func (n *Node) PodVolume(pod, plugin, name string) string {
	n.t.Helper()
	return n.Mkdir(pod, "volumes", "kubernetes.io~"+plugin, name)
}

func (n *Node) writeVolData(dir, name string) {
	n.t.Helper()
	n.Write(fmt.Sprintf(`{"driverName":%q,"specVolID":%q,"volumeHandle":"vol-%s"}`+"\n", CSIDriver, name, name), dir, "vol_data.json")
}

// CSIVolume makes a CSI volume's directory with its metadata, and returns the empty mount point.
func (n *Node) CSIVolume(pod, name string) string {
	n.t.Helper()
	dir := n.PodVolume(pod, "csi", name)
	n.writeVolData(dir, name)
	return n.Mkdir(dir, "mount")
}

// CSIStaged makes the staged directory of the CSIVolume with that name, and returns the empty mount point.
func (n *Node) CSIStaged(name string) string {
	n.t.Helper()
	dir := n.Mkdir(n.Root, "plugins/kubernetes.io/csi", CSIDriver, fmt.Sprintf("%x", sha256.Sum256([]byte("vol-"+name))))
	n.writeVolData(dir, name)
	return n.Mkdir(dir, "globalmount")
}

// Mapped is a block volume of one pod.
type Mapped struct {
	// Link is in the pod's directory, and Map is the file that the loop device holds.
	Link, Map, Loop string
	// Published is empty unless the volume is a CSI driver's.
	Published string
}

// LocalBlock maps a device for a pod as a stock kubelet maps a local volume.
func (n *Node) LocalBlock(pod, name, device string) Mapped {
	n.t.Helper()
	file := n.BindFile(device, n.Root, "plugins/kubernetes.io~local-volume/volumeDevices", name, filepath.Base(pod))
	return Mapped{Link: n.Symlink(device, pod, "volumeDevices/kubernetes.io~local-volume", name), Map: file, Loop: n.Losetup(file)}
}

// CSIBlock maps a device for a pod as a CSI driver and a stock kubelet do.
func (n *Node) CSIBlock(pod, name, device string) Mapped {
	n.t.Helper()
	base, uid := n.Mkdir(n.Root, "plugins/kubernetes.io/csi/volumeDevices"), filepath.Base(pod)
	n.writeVolData(filepath.Join(base, name, "data"), name)
	n.Mkdir(base, "staging", name)
	published := n.BindFile(device, base, "publish", name, uid)
	file := n.BindFile(published, base, name, "dev", uid)
	return Mapped{Link: n.Symlink(published, pod, "volumeDevices/kubernetes.io~csi", name), Map: file, Loop: n.Losetup(file), Published: published}
}
