package controller

import (
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/kubelet/voldata"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// servedVolume is a pod's CSI volume that has a FUSE daemon or a network server, and so can die and come back.
type servedVolume struct {
	pod                       types.UID
	driver, published, staged string
	// These are the file systems on the two paths. The second is zero if none is staged.
	publishedDevice, stagedDevice mounttable.Device
}

type servedVolumes map[types.UID][]servedVolume

// isBehind reports whether the pod has another file system than the one that is staged.
func (v servedVolume) isBehind() bool {
	return v.stagedDevice != mounttable.Device{} && v.stagedDevice != v.publishedDevice
}

// findServed asks no mount anything, and reads the metadata only of the volumes that were not there before.
func findServed(table *mounttable.Table, root string, before servedVolumes) servedVolumes {
	staged, published := map[string]mounttable.Device{}, map[string]mounttable.Device{}
	for i := range table.Mounts {
		switch m := &table.Mounts[i]; {
		case !m.HasServer() || table.ChildAt(m, m.Point) != nil:
		case layout.IsStagedAt(m.Point):
			staged[layout.StagingPointOf(m.Point)] = m.Device
		case path.Base(m.Point) == layout.CSIMountName:
			published[m.Point] = m.Device
		}
	}
	served := servedVolumes{}
	for point, device := range published {
		rest, inPods := strings.CutPrefix(point, path.Join(root, layout.PodsDir)+"/")
		uid, rest, _ := strings.Cut(rest, "/")
		if !inPods || layout.RoleOf(rest) != layout.OnPersistent {
			continue
		}
		v := servedVolume{pod: types.UID(uid), published: point}
		if i := slices.IndexFunc(before[v.pod], func(known servedVolume) bool { return known.published == point }); i >= 0 {
			v = before[v.pod][i]
		} else if data, err := voldata.Read(path.Dir(point)); err == nil {
			v.driver, v.staged = data.Driver, path.Join(root, layout.PluginsDir, data.StagedDir(), layout.CSIStageName)
		} else {
			continue // without its driver's name, nothing says that the owner allows a change
		}
		v.publishedDevice, v.stagedDevice = device, staged[v.staged]
		served[v.pod] = append(served[v.pod], v)
	}
	return served
}
