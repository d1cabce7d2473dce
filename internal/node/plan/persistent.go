package plan

import (
	"fmt"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/reconstruct/codes"
)

// withDataWarnings finishes a plan. It marks the steps that remove a persistent volume, and adds one warning for each file
// system that may lose writes.
func (p *Plan) withDataWarnings() *Plan {
	reported := map[mounttable.Device]bool{}
	warnOnce := func(code codes.Warning, point *survey.Point, m *mounttable.Mount, reason string) {
		if !reported[m.Device] {
			reported[m.Device] = true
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
		for _, point := range p.pointsTakenBy(*step) {
			taken = append(taken, point)
			step.Persistent = step.Persistent || point.Persistent()
			if point.Persistent() && point.SilentFUSE() {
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

// endingDaemons returns the FUSE file systems whose daemon may be alive, and will end because all its mounts are among
// taken.
func (p *Plan) endingDaemons(taken []*survey.Point) map[mounttable.Device]bool {
	table := p.Node.Table
	// ending starts with every FUSE file system that loses a mount, and going holds the places of those mounts.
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

// pointsTakenBy returns the mount points whose mounts a step removes.
func (p *Plan) pointsTakenBy(step Step) []*survey.Point {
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
	// An unmount also takes everything that is mounted inside, at any depth.
	for i := 0; i < len(points); i++ {
		points = append(points, points[i].Inner...)
	}
	return points
}
