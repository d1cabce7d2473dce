package cases

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/unstick/unstick/test/node/cluster"
)

const (
	csiPlugin = cluster.Root + "/plugins/kubernetes.io/csi"
	diskSize  = 32 << 20
)

// hostFile creates a file of the host's that must outlive the pod.
func (p *pod) hostFile(path string) {
	p.try(cluster.WriteFile(path, precious+"\n"))
	p.t.Keep = append(p.t.Keep, keepsake{Path: path})
}

// hostPath mounts the trial's host directory of that name at /name.
func (p *pod) hostPath(name string) *pod {
	p.hostFile(p.t.hostDir(name, "data"))
	p.mount(name, corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: p.t.hostDir(name)}})
	p.read = append(p.read, "/"+name+"/data")
	return p
}

func (p *pod) local() *pod {
	p.hostFile(p.t.hostDir("local/data"))
	p.mount("local", p.claim("local", corev1.PersistentVolumeFilesystem, corev1.PersistentVolumeSource{
		Local: &corev1.LocalVolumeSource{Path: p.t.hostDir("local")},
	}))
	p.read = append(p.read, "/local/data")
	return p
}

func (t *trial) exported(elem ...string) string {
	return filepath.Join(cluster.Export, t.Name, filepath.Join(elem...))
}

// nfs mounts the trial's directory of the export, and its directory "sub" as a subPath.
func (p *pod) nfs(server string, options ...string) *pod {
	p.hostFile(p.t.exported("data"))
	p.hostFile(p.t.exported("sub/data"))
	p.mount("nfs", p.claim("nfs", corev1.PersistentVolumeFilesystem, corev1.PersistentVolumeSource{
		NFS: &corev1.NFSVolumeSource{Server: server, Path: p.t.exported()},
	}, options...))
	p.read = append(p.read, "/nfs/data", p.subPath("nfs", "sub")+"/data")
	return p
}

// csi adds a new ext4 volume of the CSI driver, and fills it and a subPath of it.
func (p *pod) csi() *pod {
	image := p.csiImage("csi")
	p.claim("csi", corev1.PersistentVolumeFilesystem, p.csiSource(image))
	p.mount("csi", claimNamed(p.t.Name+"-csi"))
	p.fillDisk("csi", keepsake{Path: image})
	p.t.Paths = append(p.t.Paths, p.t.stagedDir(filepath.Base(image)))
	return p
}

// fillDisk writes and reads a file in a volume, and one in a subPath of it. Both must stay in the image.
func (p *pod) fillDisk(volume string, image keepsake) {
	files := []string{"/" + volume + "/data", p.subPath(volume, "sub") + "/data"}
	p.fillOnce, p.read = append(p.fillOnce, files...), append(p.read, files...)
	for _, image.Inside = range []string{"/data", "/sub/data"} {
		p.t.Keep = append(p.t.Keep, image)
	}
}

// csiOf reads the volume that another pod has filled.
func (p *pod) csiOf(owner string) *pod {
	p.mount("csi", claimNamed(owner+"-csi"))
	p.read = append(p.read, "/csi/data", p.subPath("csi", "sub")+"/data")
	return p
}

func (t *trial) driver() cluster.Driver { return cmp.Or(t.Driver, cluster.ExampleDriver) }

// stagedDir holds the node-wide mount of a CSI file system.
func (t *trial) stagedDir(handle string) string {
	return fmt.Sprintf("%s/%s/%x", csiPlugin, t.driver(), sha256.Sum256([]byte(handle)))
}

func (p *pod) csiBlock() *pod {
	image := p.csiImage("raw")
	p.device(image, "raw", p.csiSource(image))
	for _, dir := range []string{"", "staging", "publish"} {
		p.t.Paths = append(p.t.Paths, filepath.Join(csiPlugin, "volumeDevices", dir, filepath.Base(image)))
	}
	return p
}

// device adds a block volume whose bytes are in image, and fills it.
func (p *pod) device(image, name string, source corev1.PersistentVolumeSource) {
	path := "/dev/" + name
	p.volumes = append(p.volumes, corev1.Volume{Name: name, VolumeSource: p.claim(name, corev1.PersistentVolumeBlock, source)})
	p.container.VolumeDevices = append(p.container.VolumeDevices, corev1.VolumeDevice{Name: name, DevicePath: path})
	p.fillOnce, p.read = append(p.fillOnce, path), append(p.read, path)
	p.t.Keep = append(p.t.Keep, keepsake{Path: image})
}

// csiImage provisions a blank volume, as an administrator would by hand.
func (p *pod) csiImage(name string) string {
	image := filepath.Join(cluster.DriverImages, p.t.Name+"-"+name)
	p.try(blankDisk(image))
	p.t.Images = append(p.t.Images, image)
	return image
}

func blankDisk(image string) error {
	return errors.Join(cluster.WriteFile(image, ""), os.Truncate(image, diskSize))
}

func (p *pod) csiSource(image string) corev1.PersistentVolumeSource {
	return corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
		Driver: string(p.t.driver()), VolumeHandle: filepath.Base(image),
	}}
}

func claimNamed(name string) corev1.VolumeSource {
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
}

// claim creates a volume and a claim, bound to each other.
func (p *pod) claim(name string, mode corev1.PersistentVolumeMode, source corev1.PersistentVolumeSource, options ...string) corev1.VolumeSource {
	const claims = cluster.Namespace + "/persistentvolumeclaims"
	api, meta := p.t.node.API, metav1.ObjectMeta{Name: p.t.Name + "-" + name}
	size := corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(diskSize, resource.BinarySI)}
	access := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}

	claim := &corev1.PersistentVolumeClaim{ObjectMeta: meta, Spec: corev1.PersistentVolumeClaimSpec{
		VolumeName: meta.Name, VolumeMode: &mode, AccessModes: access, Resources: corev1.VolumeResourceRequirements{Requests: size},
	}}
	p.try(cluster.Create(api, claims, claim))
	claim.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, AccessModes: access, Capacity: size}
	p.try(cluster.Update(api, claims+"/"+meta.Name+"/status", claim))
	p.try(cluster.Create(api, "/api/v1/persistentvolumes", &corev1.PersistentVolume{ObjectMeta: meta, Spec: corev1.PersistentVolumeSpec{
		PersistentVolumeSource: source, VolumeMode: &mode, AccessModes: access, Capacity: size, MountOptions: options,
		ClaimRef: &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpExists}},
		}}}},
	}}))
	return claimNamed(meta.Name)
}
