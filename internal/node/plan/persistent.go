package plan

import (
	"fmt"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/reconstruct/codes"
)

// weighVolumes marks the steps that take a persistent volume, and warns of each silent FUSE daemon among those.
func (p *Plan) weighVolumes() *Plan {
	told := map[mounttable.Device]bool{}
	for i := range p.Steps {
		step := &p.Steps[i]
		for _, point := range p.pointsOf(*step) {
			if !point.Persistent() {
				continue
			}
			if step.Persistent = true; !point.SilentFUSE() {
				continue
			}
			if step.warned = true; !told[point.Top().Device] {
				told[point.Top().Device] = true
				p.warn(codes.MayLoseWrites, point.Path, p.describeLoss(point))
			}
		}
	}
	return p
}

func (p *Plan) describeLoss(point *survey.Point) string {
	text := fmt.Sprintf("the daemon of %s answers nothing, and ends with its last mount; files that it has accepted and not stored yet are then lost", point.Top())
	if !p.Confirmed {
		text += fmt.Sprintf("; unless a person confirms that, the last mount stays until the silence has lasted %v", deadline.LastMountSilence)
	}
	return text
}

// pointsOf returns the mount points that a step takes, leaving out those in a tree that it deletes.
func (p *Plan) pointsOf(step Step) []*survey.Point {
	var points []*survey.Point
	switch point := p.Node.Points[step.Path]; {
	case step.Code == codes.RemoveCSIVolume:
		for _, path := range mountsOf(step.Pod, step.volume) {
			points = append(points, p.Node.Points[path])
		}
	case step.Code == codes.RemoveStagedVolume:
		points = append(points, step.staged.Points...)
	case point != nil && (step.Action == actUnmount || step.Action == actAbort):
		points = append(points, point)
	}
	for i := 0; i < len(points); i++ {
		points = append(points, points[i].Inner...)
	}
	return points
}
