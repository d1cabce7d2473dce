package diagnose

import (
	"slices"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// Obstacle is a fact about a pod that could keep a stock kubelet from tearing it down. Whether it is a problem
// depends on the pod's age and fate, and is a Finding's to say.
type Obstacle struct {
	Code         codes.Finding
	Path, Detail string
	Holders      []report.Holder
	// Failure is set for a broken mount, and Persistent for any mount that survey.Point calls so.
	Failure    codes.Failure
	Persistent bool

	point  *survey.Point
	volume *survey.Volume
	hold   survey.Hold
}

// Obstacles lists those of a pod.
func (j *Judge) Obstacles(p *survey.Pod) []Obstacle {
	var all []Obstacle
	for _, point := range p.Points {
		found := Faults(point)
		if len(found) == 0 && len(point.Holders) > 0 && len(point.FrozenWriters) == 0 && p.Idle() && len(point.Inner) == 0 && point.Outermost() == point {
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
	for _, v := range p.Volumes {
		explained := v.Point != nil && (v.Point.Broken() || v.Point.Top() == nil)
		if state := j.StateOf(p, v); state.Fault != "" && (!explained || state.Fault == codes.BadMetadata) {
			all = append(all, Obstacle{Code: state.Fault, Path: v.Path, Detail: state.Reason, volume: v})
		}
		if v.Metadata.Fault != "" && v.Content == survey.Files {
			all = append(all, Obstacle{Code: codes.FilesInMountPoint, Path: v.Path, Detail: Occupied(v.Target), volume: v})
		}
	}
	for _, unknown := range p.Unknown {
		all = append(all, Obstacle{Code: codes.Unreadable, Path: unknown.Path, Detail: unknown.Why})
	}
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
	return append(all, holdObstacles(p)...)
}

// LeakedLoops returns the loop devices of a map file that the kubelet will not detach.
func LeakedLoops(p *survey.Pod, m *survey.Map) []survey.Loop {
	return slices.DeleteFunc(slices.Clone(m.Loops), func(l survey.Loop) bool {
		// Every loop loses its path when a kubelet in a container restarts, and goes on doing its job.
		return m.Volume != nil && (!l.Lost || l.Deduced && p.Running() && m.Point != nil)
	})
}
