package survey

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// ForeignMountFilter tells which changes of the mount table can matter to VolumesWithForeignMounts, without reading the
// table. Each pod's start and end changes that several times, and on a full node each reading takes tens of milliseconds.
type ForeignMountFilter struct {
	podsDir string
	seed    maphash.Seed
	known   map[uint64]knownMount
	// devices and points count the known mounts. A point is a path's hash, to save memory.
	devices map[mounttable.Device]int
	points  map[uint64]int
}

type knownMount struct {
	device  mounttable.Device
	point   uint64
	matters bool
}

// NewForeignMountFilter returns a filter that knows no mount yet.
func NewForeignMountFilter(podsDir string) *ForeignMountFilter {
	return &ForeignMountFilter{
		podsDir: podsDir, seed: maphash.MakeSeed(), known: map[uint64]knownMount{}, devices: map[mounttable.Device]int{}, points: map[uint64]int{},
	}
}

// Matters reports whether a change of the mount table, which the caller has seen, may concern a foreign mount.
// It reports false only if mounts have come or gone since the last call, and none of them can be foreign.
// Before Linux 6.8 it always reports true.
func (f *ForeignMountFilter) Matters() (matters bool) {
	ids, ok := mounttable.UniqueIDs()
	if !ok {
		return true
	}
	explained := false // a mount that was moved keeps its ID
	for id, m := range f.known {
		if _, stays := slices.BinarySearch(ids, id); !stays {
			explained, matters = true, matters || m.matters
			f.count(m, -1)
			delete(f.known, id)
		}
	}
	for _, id := range ids {
		if _, old := f.known[id]; !old {
			m := f.judge(id)
			explained, matters, f.known[id] = true, matters || m.matters, m
			f.count(m, 1)
		}
	}
	return matters || !explained
}

func (f *ForeignMountFilter) judge(id uint64) knownMount {
	m, ok := mounttable.ByUniqueID(id)
	if !ok {
		return knownMount{matters: true}
	}
	known := knownMount{device: m.Device, point: maphash.String(f.seed, m.Point), matters: dirfd.Within(f.podsDir, m.Point)}
	if rel, inPods := strings.CutPrefix(m.Point, f.podsDir+"/"); inPods {
		_, inPod, _ := strings.Cut(rel, "/")
		volume := layout.EphemeralVolumeOf(inPod)
		// The kubelet's own mount is a new tmpfs, alone on its volume.
		own := inPod == volume && IsWholeTmpfs(m) && f.devices[known.device] == 0 && f.points[known.point] == 0
		known.matters = volume != "" && !own
	}
	return known
}

func (f *ForeignMountFilter) count(m knownMount, change int) {
	if f.devices[m.device] += change; f.devices[m.device] == 0 {
		delete(f.devices, m.device)
	}
	if f.points[m.point] += change; f.points[m.point] == 0 {
		delete(f.points, m.point)
	}
}
