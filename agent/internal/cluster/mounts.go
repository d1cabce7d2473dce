package cluster

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/mount/heal"
)

// declaredMounts returns each container's mounts, or nil for a pod that has no volume to heal.
func declaredMounts(spec *corev1.PodSpec) map[string][]heal.Declared {
	if !slices.ContainsFunc(spec.Volumes, mayBeCSI) {
		return nil
	}
	declared := map[string][]heal.Declared{}
	add := func(container string, mounts []corev1.VolumeMount) {
		for index, m := range mounts {
			i := slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })
			if i < 0 {
				continue // the API server allows no such pod
			}
			volume := spec.Volumes[i]
			d := heal.Declared{Point: path.Join("/", m.MountPath), Persistent: mayBeCSI(volume)}
			// A claim's directory has the name of its PersistentVolume, which the pod does not tell.
			if plugin := ephemeralPlugin(volume); plugin != "" {
				// The kubelet mounts all but an emptyDir read-only, whatever the spec says.
				d.ReadOnly = m.ReadOnly || volume.EmptyDir == nil
				d.Source = path.Join(layout.VolumesDir, layout.Escape(layout.InTreeVendor+"/"+plugin), volume.Name)
				if m.SubPath != "" || m.SubPathExpr != "" {
					d.Source = layout.SubPathTarget(volume.Name, container, index)
				}
			}
			declared[container] = append(declared[container], d)
		}
	}
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		add(c.Name, c.VolumeMounts)
	}
	for _, c := range spec.EphemeralContainers {
		add(c.Name, c.VolumeMounts)
	}
	return declared
}

func mayBeCSI(v corev1.Volume) bool {
	return v.PersistentVolumeClaim != nil || v.Ephemeral != nil || v.CSI != nil
}

func ephemeralPlugin(v corev1.Volume) string {
	switch {
	case v.EmptyDir != nil:
		return "empty-dir"
	case v.Secret != nil:
		return "secret"
	case v.ConfigMap != nil:
		return "configmap"
	case v.Projected != nil:
		return "projected"
	case v.DownwardAPI != nil:
		return "downward-api"
	}
	return ""
}
