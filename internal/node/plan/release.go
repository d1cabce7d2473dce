package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// ErrNeedsForce is the refusal of a pod that Force would free.
var ErrNeedsForce = errors.New("killed processes that a hung mount keeps from ending")

// Release plans to take away what blocks the kubelet's teardown of these pods, and of options.Staged.
func Release(node *survey.Node, uids []string, options Options) (*Plan, error) {
	if !node.KnowsUsers() || node.Partial && len(options.Staged) > 0 {
		return nil, errPartial
	}
	p, judge := &Plan{Node: node, Options: options}, diagnose.New(node, options.List)
	var pods []*survey.Pod
	for _, uid := range slices.Compact(slices.Sorted(slices.Values(uids))) {
		if node.Pod(uid) == nil {
			return nil, fmt.Errorf("pod %s is not on this node", report.Quote(uid))
		}
		pods = append(pods, node.Pod(uid))
	}
	// A stock kubelet keeps retrying its deletion meanwhile.
	slices.SortStableFunc(pods, func(a, b *survey.Pod) int { return firstIf(diagnose.MayLoseData(a)) - firstIf(diagnose.MayLoseData(b)) })
	for _, pod := range pods {
		pp := podPlanner{Plan: p, pod: pod}
		switch err := pp.refusal(); {
		case err != nil && !p.SkipRefused:
			return nil, err
		case errors.Is(err, ErrNeedsForce):
			p.keep(codes.NeedsForce, pod.Path, err.Error())
		case err != nil:
			p.keep(codes.HasProcesses, pod.Path, err.Error())
		default:
			pp.abortHung()
			pp.release()
			pp.dropHolds()
			pp.warnOfDrivers()
		}
	}
	if err := p.releaseStaged(pods); err != nil {
		return nil, err
	}
	p.warnOfRestarts(judge)
	return p.weighVolumes(), nil
}

func firstIf(condition bool) int {
	if condition {
		return 0
	}
	return 1
}

// refusal refuses a pod with processes, unless they are killed and force may abort what they are stuck in.
func (pp podPlanner) refusal() error {
	pod, hung := pp.pod, diagnose.AbortCandidates(pp.pod)
	processes, frozen := report.NameSome(pod.Processes), diagnose.FrozenPoint(pod.Points)
	switch {
	case pod.Idle():
		return nil
	case pod.Running() && diagnose.MayLoseData(pod):
		return fmt.Errorf("pod %s has processes: %s; %s", pod, processes, diagnose.SafeWay(pod, false))
	case pod.Running() && !pp.List.Pods[types.UID(pod.UID)].DeletedAt.IsZero():
		return fmt.Errorf("pod %s has processes: %s; wait for them to end", pod, processes)
	case pod.Running():
		return fmt.Errorf("pod %s has processes: %s; delete the pod, and wait for them to end", pod, processes)
	case len(hung) == 0 && frozen != nil:
		return fmt.Errorf("pod %s has killed processes that cannot end: %s; %s", pod, diagnose.DescribeFrozen(frozen), diagnose.ThawIt(frozen))
	case len(hung) == 0:
		return fmt.Errorf("pod %s has killed processes that have not ended, and no hung mount to abort: %s", pod, processes)
	case !pp.Force:
		return fmt.Errorf("pod %s has %w: %s, at %s", pod, ErrNeedsForce, processes, report.Quote(hung[0].Path))
	}
	return nil
}

func (pp podPlanner) abortHung() {
	if !pp.Force {
		return
	}
	for _, point := range diagnose.AbortCandidates(pp.pod) {
		pp.add(Step{
			Code: codes.AbortConnection, Phase: PhaseAbort, Action: ActionAbort, Path: point.Path,
			Reason: "the hung connection of " + point.Top().String(), Shared: pp.sharers(point), Point: point,
		})
	}
	if !pp.pod.Idle() {
		pp.add(Step{Code: codes.AwaitProcesses, Phase: PhaseAwait, Action: ActionAwait, Path: pp.pod.Path, Reason: "the end of " + report.NameSome(pp.pod.Processes)})
	}
}

// sharers returns the mount points outside the pod that have the same connection.
func (pp podPlanner) sharers(point *survey.Point) []string {
	var paths []string
	table := pp.Node.Table
	own, _ := table.PlaceUnder(point.First())
	for i := range table.Mounts {
		m := &table.Mounts[i]
		if place, _ := table.PlaceUnder(m); m.Device == point.Top().Device && place != own && !dirfd.Within(m.Point, pp.pod.Path) {
			paths = append(paths, m.Point)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// reasons says, for each mount point that a release takes, why.
func (pp podPlanner) reasons() map[*survey.Point][]string {
	reasons := map[*survey.Point][]string{}
	for _, point := range pp.pod.Points {
		outer := point.Outermost()
		for _, fault := range diagnose.Faults(point) {
			reason := strings.ReplaceAll(string(fault.Code), "-", " ")
			if outer != point {
				reason += " inside it"
			}
			if !slices.Contains(reasons[outer], reason) {
				reasons[outer] = append(reasons[outer], reason)
			}
		}
		if point.Role == layout.OnSubPath && outer == point {
			reasons[point] = append(reasons[point], "subPath")
		}
	}
	return reasons
}

// inReleaseOrder puts data first, subPaths before the volumes that they are bound from, and last a volume whose step may wait.
func (pp podPlanner) inReleaseOrder() []*survey.Point {
	rank := func(point *survey.Point) int {
		if point.Persistent() && point.SilentFUSE() {
			return 4
		}
		return 2*firstIf(diagnose.ExposesData(point)) + firstIf(point.Role == layout.OnSubPath)
	}
	return slices.SortedStableFunc(slices.Values(pp.pod.Points), func(a, b *survey.Point) int { return rank(a) - rank(b) })
}

// release puts all its steps in one phase: a busy subPath is no reason to leave data in a stock kubelet's way.
func (pp podPlanner) release() {
	reasons := pp.reasons()
	for _, point := range pp.inReleaseOrder() {
		switch {
		case point.Outermost() != point:
		case point.Role == layout.OnLayout:
			pp.uncover(point, PhaseVolumes)
		case point.Outer != nil && len(reasons[point.Outer]) > 0:
			// It goes with the volume's tmpfs.
		case len(reasons[point]) > 0:
			pp.releaseMount(point, reasons[point])
		case len(point.FrozenWriters) > 0:
			pp.keep(codes.InUse, point.Path, diagnose.DescribeFrozen(point)+"; "+diagnose.ThawIt(point))
		case len(point.Holders) > 0 && len(point.Inner) == 0:
			pp.keep(codes.InUse, point.Path, "it is in use by "+report.NameSome(point.Holders))
		case point.Role == layout.OnPersistent && pp.inCSI(point):
			pp.spare(codes.NeedsDriver, point.Path, "a mount that is neither dead nor hung is left to its CSI driver")
		}
	}
	for _, v := range pp.pod.Volumes {
		switch {
		case v.Block:
			pp.keepIfMayOwn(v)
		case v.Point != nil, layout.IsEphemeral(v.Plugin):
		case (v.Content == survey.Files || v.Content == survey.Directories) && v.Metadata.Inline:
			pp.spare(codes.NeedsDriver, v.Path, "the files of an inline volume are left to its CSI driver")
		case v.Content == survey.Directories:
			pp.add(Step{Code: codes.ClearMountPoint, Phase: PhaseVolumes, Action: ActionRemove, Path: v.Path, Reason: "the empty directories in a mount point"})
		default:
			pp.keepIfOccupied(v.Target)
		}
	}
	for _, m := range pp.pod.Maps {
		for _, l := range diagnose.LeakedLoops(pp.pod, m) {
			pp.add(Step{Code: codes.DetachLeakedLoop, Phase: PhaseVolumes, Action: ActionDetach, Path: l.Device, Reason: "leaked loop device", Device: m, Loop: l})
		}
	}
}

func (pp podPlanner) releaseMount(point *survey.Point, reasons []string) {
	pp.add(Step{Code: codes.ReleaseMount, Phase: PhaseVolumes, Action: ActionUnmount, Path: point.Path, Reason: strings.Join(reasons, ", "), Point: point})
}

func (pp podPlanner) warnOfDrivers() {
	deleted := !pp.List.Pods[types.UID(pp.pod.UID)].DeletedAt.IsZero()
	for _, v := range pp.pod.Volumes {
		if v.Metadata.Fault != "" && !v.Metadata.Doubtful {
			pp.warn(codes.StillNeedsMetadata, v.Path, "the kubelet cannot call the driver, and a release does not change that: "+v.Metadata.Fault)
		}
		if driver := v.Metadata.Driver; driver != "" && !pp.Node.Registered[driver] && (pp.Node.HasRegistry || deleted) {
			pp.warn(codes.StillNeedsDriver, v.Path, diagnose.DriverName(driver)+" is not registered, and the pod stays until it is back")
		}
	}
}

// warnOfRestarts has a warning for each pod that the plan changes, and that may be alive.
func (p *Plan) warnOfRestarts(judge *diagnose.Judge) {
	warned := map[*survey.Pod]bool{}
	for _, step := range p.Steps {
		pod := step.Pod
		if pod == nil || warned[pod] || judge.Ended(pod) {
			continue
		}
		warned[pod] = true
		reason := "pod " + pod.String() + " is not known to be deleted"
		if _, listed := p.List.Pods[types.UID(pod.UID)]; listed {
			reason = "the list shows pod " + pod.String() + " as alive"
		}
		p.warn(codes.MayBeRestarting, pod.Path, reason+"; under CRI-O a pod between restarts has no processes either, and would start again without these mounts")
	}
}
