package diagnose

import (
	"slices"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// FrozenPoint returns a mount point whose disk is frozen and blocks writers, or nil. It prefers one that is no subPath,
// since a subPath may be a file, and the advice needs a directory to thaw.
func FrozenPoint(points []*survey.Point) (frozen *survey.Point) {
	for _, point := range points {
		if len(point.FrozenWriters) > 0 && (frozen == nil || frozen.Role == layout.OnSubPath) {
			frozen = point
		}
	}
	return frozen
}

// DescribeFrozen names a frozen disk and its writers.
func DescribeFrozen(p *survey.Point) string {
	return p.Top().String() + " is frozen, and blocks " + report.NameSome(p.FrozenWriters)
}

// HowToThaw says what to do about a frozen disk.
func HowToThaw(p *survey.Point) string {
	return "thaw " + report.Quote(p.Path) + " with fsfreeze -u, unless a snapshot of it is still being taken"
}

func frozenObstacle(p *survey.Point) Obstacle {
	o := obstacleAt(p, codes.FrozenDisk, DescribeFrozen(p))
	o.Holders = slices.Clone(p.FrozenWriters)
	return o
}

func thaw(p *survey.Point) Advice {
	return Advice{Remedy: codes.Thaw, Text: HowToThaw(p), Frozen: p.Path}
}
