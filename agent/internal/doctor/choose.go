package doctor

import (
	"slices"

	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

// needsRelease decides by codes alone. next is the zero Advice for a pod that has no problem.
//
// One silent or failing volume makes the advice for its whole pod unsafe. The agent's plans leave that volume to its
// driver for the grace period, so it does not keep the pod's other mounts.
func needsRelease(pod reconstruct.Pod, due bool, next reconstruct.Advice, findings []reconstruct.Finding) bool {
	sick := due && slices.ContainsFunc(pod.Obstacles, func(o reconstruct.Obstacle) bool { return o.Persistent && o.Failure != "" })
	switch {
	case len(pod.Processes) > 0:
		return false
	case isAsked(pod):
		return true
	case len(pod.Holds) > 0:
		// A pod that is deleted may still be starting a container. Only the kubelet knows, so it has to ask first.
		return slices.ContainsFunc(findings, func(f reconstruct.Finding) bool {
			return f.Code == codes.AgentHold && f.Severity == codes.Stuck && (f.Advice.Safe || sick) && f.Pods[0].UID == pod.UID
		})
	}
	return next.Remedy == codes.Release && next.Safe || sick
}

func isAsked(pod reconstruct.Pod) bool {
	return slices.ContainsFunc(pod.Holds, func(h reconstruct.Hold) bool { return h.Asked })
}
