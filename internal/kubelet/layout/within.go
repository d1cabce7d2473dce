package layout

import (
	"path"
	"strings"
)

// StagingPointOf returns the staging path that a clean path is, or lies in. It is "" if there is none.
// The kubelet's root can be anywhere, so only the end of the path counts.
func StagingPointOf(inside string) string {
	for point := inside; strings.Contains(point, "/"+InTreeVendor+"/"); point = path.Dir(point) {
		if isStagingPoint(point[strings.LastIndex(point, "/"+InTreeVendor+"/")+1:]) {
			return point
		}
	}
	return ""
}

// KubeletsDirOf returns the directory above a CSI driver's target that the kubelet has made before it calls the driver:
// the pod's, or the CSI plugin's. It is "" for a path that is not the kubelet's.
func KubeletsDirOf(target string) string {
	if pod, _, found := strings.Cut(target, "/"+VolumesDir+"/"+Escape(CSIPlugin)+"/"); found && path.Base(path.Dir(pod)) == PodsDir {
		return pod
	}
	if plugins, _, found := strings.Cut(target, "/"+CSIPlugin+"/"); found {
		return plugins + "/" + CSIPlugin
	}
	return ""
}
