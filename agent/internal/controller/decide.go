package controller

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

// volumeFacts is what is known of one ephemeral volume.
type volumeFacts struct {
	// asked says that the volume is held, and that the kubelet has tried to tear it down.
	exists, held, asked bool
	// mounted says that it has a mount which the kubelet did not make, and declared that its pod's spec allows one.
	mounted, declared bool
	// over says that its teardown has begun. A new hold would then only delay the kubelet, unless there is a mount.
	over bool
	// revived says that its pod has run since the kubelet asked, as a static pod does that was put back.
	revived bool
	// dropping says that another process may be in the middle of dropping the hold, as an older agent is when it stops.
	// It would then take a new hold's watch, and that would read as the kubelet's asking.
	dropping bool
	refusal  string
}

type holdStep int

const (
	leaveHold holdStep = iota
	placeHold
	withholdHold
	dropHold
)

func nextHoldStep(f volumeFacts) holdStep {
	refused := f.refusal != "" && f.refusal != notYet
	wanted := !f.held && (f.mounted || f.declared && !f.over && !f.dropping)
	switch {
	// A process that is left over must not keep a bare volume: the kubelet only kills it once the volumes are gone.
	// And a hold that outlives its volume would keep the kubelet from removing the pod's directory.
	case f.held && !f.mounted && (f.asked || !f.exists || refused):
		return dropHold
	case f.exists && wanted && refused:
		return withholdHold
	case f.exists && f.refusal == "" && (wanted || f.asked && f.revived):
		return placeHold
	}
	return leaveHold
}

// podFacts is what the API server says of a pod, and what a scan has found of it.
type podFacts struct {
	listed    cluster.Pod
	found     reconstruct.Pod
	diagnosis reconstruct.Diagnosis
	// givenUp holds the mount points of the persistent volumes whose grace period is over.
	givenUp []string
	// orphan says that the pod has been gone for long enough to be pruned, and mayPrune that the Policy allows that.
	orphan, mayPrune bool
}

func (f podFacts) asked() bool {
	return slices.ContainsFunc(f.found.Holds, func(h reconstruct.Hold) bool { return h.Asked })
}

func (f podFacts) running() bool {
	return slices.ContainsFunc(f.found.Processes, func(p reconstruct.Process) bool { return !p.Killed })
}

// ending reports whether the kubelet is to tear down the pod's volumes, once it has no processes.
func (f podFacts) ending() bool { return f.asked() || f.listed.Ended() }

func (f podFacts) due() bool { return f.ending() && len(f.found.Processes) == 0 }

// late reports whether somebody waits for the pod's teardown, and nothing on the node excuses a delay.
func (f podFacts) late() bool {
	return f.asked() || f.due() && f.listed.Listed && !f.listed.DeletedAt.IsZero() && len(f.found.Volumes) > 0
}

// mayHaveDiedWithPod reports whether a finding can be part of an ordinary teardown. A FUSE daemon in a sidecar exits with
// its pod, and the volume is then dead until its driver unmounts it.
func (f podFacts) mayHaveDiedWithPod(finding reconstruct.Finding) bool {
	return f.ending() && finding.Code == codes.DeadMount && finding.Persistent
}

// nextAction returns release, prune or nil.
func nextAction(f podFacts) *Action {
	releasable := needsRelease(f)
	switch {
	// A prune takes no persistent volume's mount, so those that are given up are released before it.
	case f.orphan && f.due() && !f.asked() && (!releasable || f.mayPrune && len(f.givenUp) == 0):
		return prune
	case releasable:
		return release
	}
	return nil
}

func needsRelease(f podFacts) bool {
	// One silent or failing volume makes the advice for its whole pod unsafe. The agent's plans leave that volume to its
	// driver for the grace period, so it does not keep the pod's other mounts.
	broken := slices.ContainsFunc(f.found.Obstacles, func(o reconstruct.Obstacle) bool { return o.Persistent && o.Failure != "" })
	switch next := f.diagnosis.Next[f.found.UID]; {
	case !f.due():
		return false
	case f.asked():
		return true
	case len(f.found.Holds) == 0:
		return next.Remedy == codes.Release && next.Safe || broken
	}
	// A pod that is deleted may still be starting a container. Only the kubelet knows, so it has to ask first.
	return slices.ContainsFunc(f.diagnosis.Findings, func(finding reconstruct.Finding) bool {
		return finding.Code == codes.AgentHold && finding.Severity == codes.Stuck && (finding.Advice.Safe || broken) && finding.Pods[0].UID == f.found.UID
	})
}

// grace holds the broken persistent volumes of a pod whose teardown is due: for each mount point, the first of the scans that
// have all shown it so. A driver may be saving a volume's data, so the agent takes none before its grace period is over.
type grace map[string]time.Time

// after returns the state after a scan. outOfReach reports whether a hidden mount's path leads to no mount at all.
func (g grace) after(f podFacts, scanned time.Time, outOfReach func(path string) bool) grace {
	next := grace{}
	for _, o := range f.found.Obstacles {
		if f.due() && o.Persistent && (o.Failure == codes.Dead || o.Failure == codes.Silent || o.Kind == reconstruct.HiddenMount && outOfReach(o.Path)) {
			if next[o.Path] = g[o.Path]; g[o.Path].IsZero() {
				next[o.Path] = scanned
			}
		}
	}
	return next
}

// expired returns the mount points that have been broken since the limit or longer.
func (g grace) expired(limit time.Time) (paths []string) {
	for path, since := range g {
		if !since.After(limit) {
			paths = append(paths, path)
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

// The node is read at least once a minute, so its condition is never more than five minutes old.
const heartbeat = 4 * time.Minute

// nextCondition returns old if there is nothing to write, and nil if the node is to have no condition. cause says what is
// stuck, is "" if nothing is, and nil while that is not known.
//
// A healthy node has no condition, because an uninstall takes the agent's rights before it could remove one.
func nextCondition(old *corev1.NodeCondition, cause *string, now time.Time) *corev1.NodeCondition {
	wasStuck := old != nil && old.Status == corev1.ConditionTrue
	if cause == nil && wasStuck {
		cause = &old.Message
	}
	next := &corev1.NodeCondition{Type: cluster.Condition, LastHeartbeatTime: metav1.NewTime(now), LastTransitionTime: metav1.NewTime(now)}
	switch stuck, fresh := cause != nil && *cause != "", old != nil && now.Sub(old.LastHeartbeatTime.Time) < heartbeat; {
	case stuck && wasStuck && fresh && old.Message == *cause, !stuck && !wasStuck && fresh:
		return old
	case stuck:
		if next.Status, next.Reason, next.Message = corev1.ConditionTrue, "TeardownStuck", *cause; wasStuck {
			next.LastTransitionTime = old.LastTransitionTime
		}
	case wasStuck:
		next.Status, next.Reason, next.Message = corev1.ConditionFalse, "NothingStuck", "no volume is stuck"
	default:
		return nil
	}
	return next
}
