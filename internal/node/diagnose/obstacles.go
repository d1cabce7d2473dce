package diagnose

import (
	"slices"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// Obstacle is a fact about a pod that could keep a stock kubelet from tearing it down. It becomes a Finding only after the
// pod's age and status have been considered, since every pod has obstacles while it starts and ends.
type Obstacle struct {
	Code         codes.Finding
	Path, Detail string
	Holders      []report.Holder
	// Failure is set for a dead or hung mount. Persistent is set for a mount on or in a persistent volume.
	Failure    codes.Failure
	Persistent bool

	// At most one of these is set: the thing that the obstacle is about.
	point  *survey.Point
	volume *survey.Volume
	hold   survey.Hold
}

// Obstacles lists a pod's obstacles: in its mounts, its volumes, its block devices and the node agent's holds.
func (d *Diagnoser) Obstacles(p *survey.Pod) []Obstacle {
	return slices.Concat(podMountObstacles(p), d.volumeObstacles(p), blockObstacles(p), holdObstacles(p))
}

func podMountObstacles(p *survey.Pod) (all []Obstacle) {
	for _, point := range p.Points {
		found := MountObstacles(point)
		if len(found) == 0 && p.Idle() && isOnlyInUse(point) {
			found = []Obstacle{obstacleAt(point, codes.HeldMount, point.First().String()+" is in use, and the pod has no processes")}
		}
		if len(found) > 0 {
			found[0].Holders = slices.Clone(point.Holders)
		}
		all = append(all, found...)
	}
	if frozen := FrozenPoint(p.Points); frozen != nil {
		all = append(all, frozenObstacle(frozen))
	}
	return all
}

// isOnlyInUse reports whether a mount has holders, and neither a freeze nor a mount in or around it is the better explanation.
func isOnlyInUse(p *survey.Point) bool {
	return len(p.Holders) > 0 && len(p.FrozenWriters) == 0 && len(p.Inner) == 0 && p.Outermost() == p
}

func (d *Diagnoser) volumeObstacles(p *survey.Pod) (all []Obstacle) {
	for _, v := range p.Volumes {
		// A mount that is broken or hidden is an obstacle already, but that says nothing of the metadata.
		mountIsReported := v.Point != nil && (v.Point.Broken() || v.Point.Top() == nil)
		if state := d.StateOf(p, v); state.Fault != "" && (!mountIsReported || state.Fault == codes.BadMetadata) {
			all = append(all, Obstacle{Code: state.Fault, Path: v.Path, Detail: state.Reason, volume: v})
		}
		if v.Metadata.Fault != "" && v.Content == survey.Files {
			all = append(all, Obstacle{Code: codes.FilesInMountPoint, Path: v.Path, Detail: WhyOccupied(v.Target), volume: v})
		}
	}
	for _, unknown := range p.Unknown {
		all = append(all, Obstacle{Code: codes.Unreadable, Path: unknown.Path, Detail: unknown.Why})
	}
	return all
}

func blockObstacles(p *survey.Pod) (all []Obstacle) {
	for _, m := range p.Maps {
		for _, l := range LeakedLoops(p, m) {
			detail := l.Device + " is attached, and the pod has no link to the volume"
			if l.Lost {
				detail = l.Device + " is attached, and its map file or device is gone"
			}
			all = append(all, Obstacle{Code: codes.LeakedLoop, Path: m.Path, Detail: detail, Holders: slices.Clone(l.Holders)})
		}
		if m.Volume == nil && len(m.Loops) == 0 && !p.HasDir {
			all = append(all, Obstacle{Code: codes.BrokenBlockVolume, Path: m.Path, Detail: "a device is still mapped for a pod that has no directory"})
		}
	}
	return all
}

// LeakedLoops returns the loop devices of a map file that the kubelet will not detach.
func LeakedLoops(p *survey.Pod, m *survey.Map) []survey.Loop {
	return slices.DeleteFunc(slices.Clone(m.Loops), func(l survey.Loop) bool {
		// When a kubelet in a container restarts, every loop device loses its file's path, and still serves its pod.
		servesRunningPod := l.Deduced && p.Running() && m.Point != nil
		return m.Volume != nil && (!l.Lost || servesRunningPod)
	})
}
