package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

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
	p, diagnoser := &Plan{Node: node, Options: options}, diagnose.New(node, options.List)
	var pods []*survey.Pod
	for _, uid := range slices.Compact(slices.Sorted(slices.Values(uids))) {
		if node.Pod(uid) == nil {
			return nil, fmt.Errorf("pod %s is not on this node", report.Quote(uid))
		}
		pods = append(pods, node.Pod(uid))
	}
	// Pods with files behind a mount go first, since a stock kubelet keeps retrying its deletion meanwhile.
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
			pp.releaseMounts()
			pp.releaseVolumes()
			pp.dropHolds()
			pp.removeGuards()
			pp.warnOfDrivers()
		}
	}
	if err := p.releaseStaged(pods); err != nil {
		return nil, err
	}
	p.warnOfRestarts(diagnoser)
	return p.withDataWarnings(), nil
}

// firstIf is a sort key that puts the items for which condition holds first.
func firstIf(condition bool) int {
	if condition {
		return 0
	}
	return 1
}

// refusal returns an error for a pod that has processes. The exception is a forced release of a pod whose processes have
// been killed, and are stuck in a hung mount that can be aborted.
func (pp podPlanner) refusal() error {
	pod, hung := pp.pod, diagnose.AbortCandidates(pp.pod)
	processes, frozen := report.NameSome(pod.Processes), diagnose.FrozenPoint(pod.Points)
	switch {
	case pod.Idle():
		return nil
	case pod.Running() && diagnose.MayLoseData(pod):
		return fmt.Errorf("pod %s has processes: %s; %s", pod, processes, diagnose.HowToStopSafely(pod, false))
	case pod.Running() && pp.isDeleted():
		return fmt.Errorf("pod %s has processes: %s; wait for them to end", pod, processes)
	case pod.Running():
		return fmt.Errorf("pod %s has processes: %s; delete the pod, and wait for them to end", pod, processes)
	case len(hung) == 0 && frozen != nil:
		return fmt.Errorf("pod %s has killed processes that cannot end: %s; %s", pod, diagnose.DescribeFrozen(frozen), diagnose.HowToThaw(frozen))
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
			Reason: "the hung connection of " + point.Top().String(), Shared: pp.otherMountsOfConnection(point), Point: point,
		})
	}
	if !pp.pod.Idle() {
		pp.add(Step{Code: codes.AwaitProcesses, Phase: PhaseAwait, Action: ActionAwait, Path: pp.pod.Path, Reason: "the end of " + report.NameSome(pp.pod.Processes)})
	}
}

// otherMountsOfConnection returns the mount points outside the pod that an abort of this mount would cut off too.
func (pp podPlanner) otherMountsOfConnection(point *survey.Point) []string {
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
func (pp podPlanner) releaseReasons() map[*survey.Point][]string {
	reasons := map[*survey.Point][]string{}
	for _, point := range pp.pod.Points {
		outer := point.Outermost()
		for _, fault := range diagnose.MountObstacles(point) {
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

// inReleaseOrder sorts the pod's mount points. First come those with files that a stock kubelet would delete. SubPaths
// come before the volumes that they are bound from. A silent FUSE volume comes last, since its unmount may wait for the
// daemon.
func (pp podPlanner) inReleaseOrder() []*survey.Point {
	rank := func(point *survey.Point) int {
		if point.Persistent() && point.SilentFUSE() {
			return 4
		}
		return 2*firstIf(diagnose.ExposesData(point)) + firstIf(point.Role == layout.OnSubPath)
	}
	return slices.SortedStableFunc(slices.Values(pp.pod.Points), func(a, b *survey.Point) int { return rank(a) - rank(b) })
}

// releaseMounts plans the unmounts of a release. They are all in one phase, so that one failure holds back no other: a
// busy subPath is no reason to leave files where a stock kubelet would delete them.
func (pp podPlanner) releaseMounts() {
	reasons := pp.releaseReasons()
	for _, point := range pp.inReleaseOrder() {
		switch {
		case point.Outermost() != point:
			// It lies in a foreign mount, and can only go with that.
		case pp.pod.InGuard(point.Path):
			// It goes last.
		case point.Role == layout.OnLayout:
			pp.uncover(point, PhaseVolumes)
		case point.Outer != nil && len(reasons[point.Outer]) > 0:
			// It lies in the volume's own tmpfs, which is released with everything in it.
		case len(reasons[point]) > 0:
			pp.releaseMount(point, reasons[point])
		case len(point.FrozenWriters) > 0:
			pp.keep(codes.InUse, point.Path, diagnose.DescribeFrozen(point)+"; "+diagnose.HowToThaw(point))
		case len(point.Holders) > 0 && len(point.Inner) == 0:
			pp.keep(codes.InUse, point.Path, "it is in use by "+report.NameSome(point.Holders))
		case point.Role == layout.OnPersistent && pp.isInCSIVolume(point):
			pp.spare(codes.NeedsDriver, point.Path, "a mount that is neither dead nor hung is left to its CSI driver")
		}
	}
}

// removeGuards plans to remove what an uninstalled agent has left in place of its holds. That is in a later phase than the
// unmounts, since a stock kubelet would otherwise delete through a mount that has failed to go.
func (pp podPlanner) removeGuards() {
	for _, t := range pp.pod.SubPaths {
		step := Step{Code: codes.RemoveSubPath, Phase: PhaseDirectory, Action: ActionRemove, Path: t.Path, Reason: "the node agent's guard"}
		if t.Point != nil {
			step.Code, step.Action, step.Point = codes.ReleaseMount, ActionUnmount, t.Point
		}
		if pp.pod.InGuard(t.Path) {
			pp.add(step)
		}
	}
}

// releaseVolumes deals with what blocks the kubelet and is no mount: the contents of mount points, and leaked loop devices.
func (pp podPlanner) releaseVolumes() {
	for _, v := range pp.pod.Volumes {
		switch {
		case v.Block:
			pp.keepIfLoopMayBeLeaked(v)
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
	deleted := pp.isDeleted()
	for _, v := range pp.pod.Volumes {
		if v.Metadata.Fault != "" && !v.Metadata.Doubtful {
			pp.warn(codes.StillNeedsMetadata, v.Path, "the kubelet cannot call the driver, and a release does not change that: "+v.Metadata.Fault)
		}
		if driver := v.Metadata.Driver; driver != "" && !pp.Node.Registered[driver] && (pp.Node.HasRegistry || deleted) {
			pp.warn(codes.StillNeedsDriver, v.Path, diagnose.DriverName(driver)+" is not registered, and the pod stays until it is back")
		}
	}
}

// warnOfRestarts warns of each pod that the plan changes, and that may only be between two restarts.
func (p *Plan) warnOfRestarts(diagnoser *diagnose.Diagnoser) {
	warned := map[*survey.Pod]bool{}
	for _, step := range p.Steps {
		pod := step.Pod
		if pod == nil || warned[pod] || diagnoser.Ended(pod) {
			continue
		}
		warned[pod] = true
		reason := "pod " + pod.String() + " is not known to be deleted"
		if p.isListed(pod) {
			reason = "the list shows pod " + pod.String() + " as alive"
		}
		p.warn(codes.MayBeRestarting, pod.Path, reason+"; under CRI-O a pod between restarts has no processes either, and would start again without these mounts")
	}
}
