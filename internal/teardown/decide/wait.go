package decide

import (
	"slices"
	"time"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// These rules wait, for a holder to leave or for a server to answer, within the time that the caller has left.

// retryBriefly gives a busy mount a moment, before the costlier rules look for its holders.
func (s *situation) retryBriefly() Step {
	if s.mayRetry() && s.mayWaitUpTo(briefRetry) {
		return s.wait()
	}
	return Step{}
}

// waitForServer keeps probing the silent server of the mount that prevents an eviction.
func (s *situation) waitForServer() Step { return s.waitForServerOf(s.proveEviction().mount) }

// waitForServerOf keeps probing m's server, if its silence would reach a length that changes the decision before the
// deadline.
func (s *situation) waitForServerOf(m *mounttable.Mount) Step {
	if m == nil || !m.HasServer() {
		return Step{}
	}
	result, _ := s.healthOf(m)
	thresholds := []time.Duration{deadline.Probe}
	if s.Evict {
		thresholds = append(thresholds, s.hungAfter())
	}
	if s.Evict && s.Force {
		thresholds = append(thresholds, s.forceAfter())
	}
	slices.Sort(thresholds)
	for _, silence := range thresholds {
		if remaining := silence - result.Silent; result.Health == report.Hung && remaining > 0 && remaining <= s.Left*9/10 {
			return s.probeFurther(m, remaining)
		}
	}
	return Step{}
}

// probeFurther waits for a silent server a little longer. Each wait is short, since a holder may leave meanwhile.
func (s *situation) probeFurther(m *mounttable.Mount, wait time.Duration) Step {
	result, _ := s.healthOf(m)
	return Step{Op: Probe, Targets: []Target{{Mount: m}}, For: result.Silent + min(wait, busyRetry) + time.Millisecond}
}

// waitForHolders retries a busy mount for a while, since its holder may be a container that is ending.
func (s *situation) waitForHolders() Step {
	limit := busyRetry
	if s.OneLayer {
		limit = oneLayerRetry
	}
	if (s.mayRetry() || s.proveEviction().isBusy) && s.mayWaitUpTo(limit) {
		return s.wait()
	}
	return Step{}
}

// mayWaitUpTo reports whether the retries so far have taken less than limit. Under a short deadline it gives up sooner,
// and leaves two thirds of the time for the steps that follow.
func (s *situation) mayWaitUpTo(limit time.Duration) bool { return s.Waited < min(limit, s.Left/2) }

// wait backs off exponentially.
func (s *situation) wait() Step {
	const shortest, longest = time.Millisecond, 200 * time.Millisecond
	return Step{Op: Wait, For: min(max(2*s.Waited, shortest), longest, s.Left/3)}
}

func (s *situation) probe(m *mounttable.Mount, share time.Duration) Step {
	return Step{Op: Probe, Targets: []Target{{Mount: m}}, For: min(deadline.Probe, share)}
}

func (s *situation) scanForHolders() Step {
	return Step{Op: ScanHolders, For: s.Left * 2 / 3, EveryHolder: s.needsEveryHolder()}
}
