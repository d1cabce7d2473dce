package diagnose

import (
	"fmt"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// failureOf says in what way a mount is broken. It returns "" if the mount is neither dead nor hung.
func failureOf(p *survey.Point) codes.Failure {
	switch {
	case p.Health == report.Hung:
		return codes.Silent
	case p.Dead():
		return codes.Dead
	case p.Broken():
		return codes.Failing
	}
	return ""
}

func brokenMountObstacle(p *survey.Point, code codes.Finding) Obstacle {
	o := obstacleAt(p, code, describeBroken(p))
	o.Failure = failureOf(p)
	return o
}

func describeBroken(p *survey.Point) string {
	if p.Failing {
		return fmt.Sprintf("%s: %s, which may pass", p.Top(), p.Cause)
	}
	return fmt.Sprintf("%s: %s", p.Top(), p.Cause)
}

// mayRecover reports whether a persistent volume's server is broken but alive, and so may still have writes to store. A
// release could lose those, so only a person can decide on it. A silent network file system does not count, since the
// kernel keeps its writes after the unmount.
func mayRecover(p *survey.Point) bool { return p.Persistent() && (p.Failing || p.SilentFUSE()) }

// ifServerIsLost is the condition that ends any advice to release a mount whose server may recover.
const ifServerIsLost = "only if the volume's server will not recover, since what that has not stored yet may be lost"
