package cases

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/unstick/unstick/test/node/cluster"
)

// emptyDir adds a disk-backed emptyDir at /scratch.
func (p *pod) emptyDir() *pod { return p.scratch("scratch", corev1.StorageMediumDefault) }
func (p *pod) memory() *pod   { return p.scratch("memory", corev1.StorageMediumMemory) }

func (p *pod) scratch(name string, medium corev1.StorageMedium) *pod {
	p.mount(name, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: medium}})
	p.fillAlways = append(p.fillAlways, "/"+name+"/data")
	p.read = append(p.read, "/"+name+"/data")
	return p
}

// inEmptyDir returns the host's path of a name in the pod's disk-backed emptyDir.
func (t *trial) inEmptyDir(name string) string {
	return t.dir("volumes/kubernetes.io~empty-dir/scratch", name)
}

func (p *pod) secret() *pod {
	p.try(cluster.Create(p.t.node.API, cluster.Namespace+"/secrets", &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: p.t.Name}, StringData: map[string]string{"data": precious},
	}))
	p.mount("secret", corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: p.t.Name}})
	p.read = append(p.read, "/secret/data")
	return p
}

// configMap also mounts its one file as a subPath.
func (p *pod) configMap() *pod {
	p.try(cluster.Create(p.t.node.API, cluster.Namespace+"/configmaps", &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: p.t.Name}, Data: map[string]string{"data": precious},
	}))
	p.mount("config", corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{
		LocalObjectReference: corev1.LocalObjectReference{Name: p.t.Name},
	}})
	p.read = append(p.read, "/config/data", p.subPath("config", "data"))
	return p
}

var ownLabel = []corev1.DownwardAPIVolumeFile{
	{Path: "data", FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.labels['data']"}},
}

func (p *pod) downwardAPI() *pod {
	p.mount("downward", corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{Items: ownLabel}})
	p.read = append(p.read, "/downward/data")
	return p
}

func (p *pod) projected() *pod {
	p.mount("projected", corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
		{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}},
		{DownwardAPI: &corev1.DownwardAPIProjection{Items: ownLabel}},
	}}})
	p.read = append(p.read, "/projected/data")
	return p
}
