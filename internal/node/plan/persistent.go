package plan

import (
	"fmt"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/reconstruct/codes"
)

// weighVolumes marks the steps that take a persistent volume, and warns once of each file system that may lose writes.
func (p *Plan) weighVolumes() *Plan {
	told := map[mounttable.Device]bool{}
	warnOnce := func(code codes.Warning, point *survey.Point, m *mounttable.Mount, reason string) {
		if !told[m.Device] {
			told[m.Device] = true
			p.warn(code, point.Path, reason)
		}
	}
	var taken []*survey.Point
	for i := range p.Steps {
		step := &p.Steps[i]
		if step.Code == codes.AbortConnection {
			m := step.Point.Top()
			warnOnce(codes.MayLoseWrites, step.Point, m, fmt.Sprintf("the abort of %s is final; writes that its server has not stored yet are lost, in every mount of it", m))
		}
		for _, point := range p.pointsOf(*step) {
			if taken = append(taken, point); !point.Persistent() {
				continue
			}
			if step.Persistent = true; point.SilentFUSE() {
				step.Warned = true
				warnOnce(codes.MayLoseWrites, point, point.Top(), p.describeLoss(point))
			}
		}
	}
	ending := p.endingDaemons(taken)
	for _, point := range taken {
		for _, m := range point.Layers {
			if ending[m.Device] {
				warnOnce(codes.EndsDaemon, point, m, fmt.Sprintf("the daemon of %s ends with this, its last mount; files that it has accepted and not stored yet may be lost", m))
			}
		}
	}
	return p
}

// endingDaemons returns the FUSE file systems that are not known to be dead, and that have no mount but on these points.
func (p *Plan) endingDaemons(taken []*survey.Point) map[mounttable.Device]bool {
	table := p.Node.Table
	ending, going := map[mounttable.Device]bool{}, map[mounttable.Place]bool{}
	for _, point := range taken {
		for _, m := range point.Layers {
			if m.IsFUSE() {
				place, _ := table.PlaceUnder(m)
				ending[m.Device], going[place] = true, true
			}
		}
	}
	if len(ending) == 0 {
		return nil
	}
	for _, point := range taken {
		if point.Dead() && !point.ShowsDeletedDirectory() {
			delete(ending, point.Top().Device)
		}
	}
	for i := range table.Mounts {
		if m := &table.Mounts[i]; ending[m.Device] {
			// A copy in another view of the kubelet's directory is on the same place, and goes too.
			place, _ := table.PlaceUnder(m)
			ending[m.Device] = going[place]
		}
	}
	return ending
}

func (p *Plan) describeLoss(point *survey.Point) string {
	text := fmt.Sprintf("the daemon of %s answers nothing, and ends with its last mount; files that it has accepted and not stored yet are then lost", point.Top())
	if !p.Confirmed {
		text += "; nobody has confirmed that, so the last mount waits for the daemon"
	}
	return text
}

// pointsOf returns the mount points that a step takes.
func (p *Plan) pointsOf(step Step) []*survey.Point {
	var points []*survey.Point
	switch point := p.Node.Points[step.Path]; {
	case step.Code == codes.RemoveCSIVolume:
		for _, path := range MountsOf(step.Pod, step.Volume) {
			points = append(points, p.Node.Points[path])
		}
	case step.Code == codes.RemoveStagedVolume:
		points = append(points, step.Staged.Points...)
	case step.Action == ActionDelete:
		// Any other mount in the tree has a step of its own.
		for _, inside := range step.Pod.Points {
			if !inside.Persistent() && dirfd.Within(inside.Path, step.Path) {
				points = append(points, inside)
			}
		}
		return points
	case point != nil && (step.Action == ActionUnmount || step.Action == ActionAbort):
		points = append(points, point)
	}
	for i := 0; i < len(points); i++ {
		points = append(points, points[i].Inner...)
	}
	return points
}
