package doctor

import (
	"slices"
	"time"

	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

// grace holds the broken persistent volumes of the pods whose teardown is due: for each mount point, the first of the scans
// that have all shown it so. A driver may be saving a volume's data, so the agent takes none before its grace period is over.
// A restart of the agent begins that anew.
type grace map[string]time.Time

// after returns the state after a scan. due holds the pods that the kubelet is to tear down.
func (g grace) after(due []reconstruct.Pod, scanned time.Time) grace {
	next := grace{}
	for _, pod := range due {
		for _, o := range pod.Obstacles {
			if !o.Persistent || o.Failure != codes.Dead && o.Failure != codes.Silent && !isOutOfReach(o) {
				continue
			}
			since, known := g[o.Path]
			if !known {
				since = scanned
			}
			next[o.Path] = since
		}
	}
	return next
}

// isOutOfReach reports whether a mount point has only hidden mounts, which no driver can unmount.
func isOutOfReach(o reconstruct.Obstacle) bool {
	if o.Kind != reconstruct.HiddenMount {
		return false
	}
	bare, err := new(mountutil.Mounter).IsLikelyNotMountPoint(o.Path)
	return err == nil && bare
}

// expired returns the pod's mount points that have been broken at every scan for that long.
func (g grace) expired(pod reconstruct.Pod, period time.Duration, scanned time.Time) (paths []string) {
	for _, o := range pod.Obstacles {
		if since, known := g[o.Path]; known && scanned.Sub(since) >= period {
			paths = append(paths, o.Path)
		}
	}
	return paths
}

// leaveToDrivers takes out of a plan each step that would take a persistent volume, unless its mount point is in givenUp.
func leaveToDrivers(plan *reconstruct.Plan, givenUp []string) (left []reconstruct.Kept) {
	plan.Steps = slices.DeleteFunc(plan.Steps, func(step reconstruct.Step) bool {
		leave := step.Persistent && !slices.Contains(givenUp, step.Path)
		if leave {
			left = append(left, reconstruct.Kept{
				Code: codes.NeedsDriver, Path: step.Path,
				Reason: "a persistent volume is left to its driver, unless it stays dead or silent for --driver-grace",
			})
		}
		// The pod's directory can only go after its volumes.
		return leave || step.Code == codes.DeletePodDirectory && len(left) > 0
	})
	return left
}
