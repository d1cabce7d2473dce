package diagnose

import (
	"fmt"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// failureOf returns "" for a mount that is not broken.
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

func brokenObstacle(p *survey.Point, code codes.Finding) Obstacle {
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

// mayRecover reports whether a release would take a persistent volume from a server that is alive, and may have writes
// to store. Only a person can know that it has none. The kernel keeps a silent network file system's writes by itself.
func mayRecover(p *survey.Point) bool { return p.Persistent() && (p.Failing || p.SilentFUSE()) }

// ifServerIsLost ends the advice about a mount that mayRecover.
const ifServerIsLost = "only if the volume's server will not recover, since what that has not stored yet may be lost"
