package survey

import (
	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
)

// HasVolumes reports whether a pod's directory has a volume, a subPath or a hold. It reads no mount table and enters no
// mount, so it costs next to nothing. What it cannot read counts as there.
func HasVolumes(podsDir, uid string) bool {
	pods, err := new(Node).Open(podsDir)
	if err != nil {
		return true
	}
	defer pods.Close()
	found := false
	for _, top := range []string{layout.VolumesDir, layout.DevicesDir, layout.SubPathsDir} {
		dir := dirfd.Join(pods.Path, uid+"/"+top)
		names, err := pods.List(dir)
		found = found || err != nil
		for _, name := range names {
			full, err := pods.hasEntries(dirfd.Join(dir, name))
			found = found || full || err != nil && !Absent(err)
		}
	}
	return found
}
