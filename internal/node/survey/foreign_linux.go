package survey

import (
	"path"
	"strings"

	"github.com/unstick/unstick/internal/kubelet/deletionhold"
	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/engine"
)

// VolumesWithForeignMounts returns the ephemeral volumes that have a mount on or in them which the kubelet did not make.
// Their holds must stay. It asks no mount anything.
func VolumesWithForeignMounts(eng *engine.Engine, pods deletionhold.Pods) (map[deletionhold.Volume]bool, error) {
	table, err := eng.Mounts.Read()
	if err != nil {
		return nil, err
	}
	holder := table.ByID(pods.Mount)
	if holder == nil {
		return nil, ErrChanged
	}
	points := PointsIn(table, holder, pods.Path, false, nil)
	AssignRoles(table, pods.Path, points)
	foreign := map[deletionhold.Volume]bool{}
	for _, point := range points {
		pod, inPod, _ := strings.Cut(point.Path[len(pods.Path)+1:], "/")
		if dir := layout.EphemeralVolumeOf(inPod); dir != "" && !point.Own {
			foreign[deletionhold.Volume{Pod: pod, Name: path.Base(dir)}] = true
		}
	}
	return foreign, nil
}
