package plan

import (
	"slices"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// Removal plans to remove the directories of pods that the caller knows to be gone for good.
func Removal(node *survey.Node, uids []string, options Options) *Plan {
	p := &Plan{Node: node, Options: options}
	var pods []*survey.Pod
	for _, uid := range slices.Compact(slices.Sorted(slices.Values(uids))) {
		switch pod, path := node.Pod(uid), dirfd.Join(node.PodsDir, uid); {
		case pod != nil:
			pods = append(pods, pod)
		case node.Partial && !slices.Contains(node.Only, uid):
			p.keep(codes.NotScanned, path, "the scan did not look at it")
		case slices.Contains(node.Strays, path):
			p.keep(codes.NotAPod, path, notAPod)
		}
	}
	p.unstageUnused(p.removePods(pods), false, node.At)
	return p.withDataWarnings()
}

const (
	notAPod       = "it is not a pod's directory"
	callTheDriver = "; restart the kubelet so that it calls the driver"
)

// removePods plans the removal of each pod that has no processes, and returns those of which nothing will be left.
func (p *Plan) removePods(pods []*survey.Pod) map[*survey.Pod]bool {
	gone := map[*survey.Pod]bool{}
	p.removing = map[string]bool{}
	for _, pod := range pods {
		p.removing[pod.UID] = pod.Idle()
	}
	for _, pod := range pods {
		if !pod.Idle() {
			p.keep(codes.HasProcesses, pod.Path, "the pod has processes: "+report.NameSome(pod.Processes))
			continue
		}
		pp, keptBefore := podPlanner{Plan: p, pod: pod}, len(p.Kept)
		pp.removeMountsBeforeVolumes()
		pp.removeVolumes()
		pp.dropHolds()
		// The directory can only go if nothing in it had to be kept.
		gone[pod] = len(p.Kept) == keptBefore
		if gone[pod] && pod.HasDir {
			pp.add(Step{Code: codes.DeletePodDirectory, Phase: PhaseDirectory, Action: ActionDelete, Path: pod.Path, Reason: "the pod's directory"})
			pp.spareMountedFiles(func(point *survey.Point) bool {
				return !dirfd.Within(point.Path, dirfd.Join(pod.Path, layout.VolumesDir))
			})
		}
	}
	return gone
}

// removeMountsBeforeVolumes plans what has to go before the volumes: stray mounts, subPaths, and map files whose link is
// gone.
func (pp podPlanner) removeMountsBeforeVolumes() {
	for _, unknown := range pp.pod.Unknown {
		pp.keep(codes.NotUnderstood, unknown.Path, unknown.Why)
	}
	for _, point := range pp.pod.Points {
		switch {
		case point.Outermost() != point:
		case point.Role == layout.OnLayout:
			pp.uncover(point, PhaseBinds)
		case !pp.pod.HasDir, point.Role == layout.InPersistent && (pp.BypassDriver || !pp.isInCSIVolume(point)):
			pp.removeTarget(codes.RemoveLostMount, PhaseBinds, survey.Target{Path: point.Path, Point: point}, "a mount that the kubelet has lost track of")
		}
	}
	for _, target := range pp.pod.SubPaths {
		pp.removeTarget(codes.RemoveSubPath, PhaseBinds, target, "a subPath")
	}
	for _, m := range pp.pod.Maps {
		if m.Volume == nil {
			pp.removeBlock(nil, m)
		}
	}
}

func (pp podPlanner) removeVolumes() {
	needed := pp.keepOthersData()
	for _, v := range pp.pod.Volumes {
		switch _, isNeeded := firstOverlapping(needed, v.Path); {
		case v.Plugin == "", isNeeded && layout.IsEphemeral(v.Plugin), pp.keepIfUnderRoot(v.Path, v.Path):
		case v.Metadata.Doubtful:
			pp.keep(codes.NotUnderstood, v.Dir, v.Metadata.Fault)
		case v.Block && v.Content == survey.Unreadable:
			pp.keep(codes.NotUnderstood, v.Dir, v.Err.Error())
		case v.Block:
			pp.removeBlock(v, v.Map)
		case layout.IsEphemeral(v.Plugin):
			pp.add(Step{Code: codes.DeleteEphemeralVolume, Phase: PhaseVolumes, Action: ActionDelete, Path: v.Path, Reason: "the pod's own files"})
			pp.spareMountedFiles(func(point *survey.Point) bool { return dirfd.Within(point.Path, v.Path) })
		case v.Plugin == layout.CSIPlugin:
			pp.removeCSI(v)
		default:
			pp.removeTarget(codes.RemoveVolume, PhaseVolumes, v.Target, "a volume of "+report.Quote(v.Plugin))
		}
	}
}

// spareMountedFiles tells the reader of the plan about each foreign mount in a tree that is to be deleted: it is unmounted
// first, and its files stay. deleted picks the mount points in that tree.
func (pp podPlanner) spareMountedFiles(deleted func(*survey.Point) bool) {
	for _, point := range pp.pod.Points {
		if !point.Role.IsEphemeral() || point.Own || !deleted(point) {
			continue
		}
		m, fate := point.First(), "its files stay"
		if survey.IsWholeTmpfs(m) {
			fate = "its files, which are in memory, stay only while it has another mount"
		}
		pp.spare(codes.BehindMount, point.Path, diagnose.DescribeMount(m)+" is unmounted from here, and "+fate)
	}
}

func (pp podPlanner) isInCSIVolume(point *survey.Point) bool {
	return dirfd.Within(point.Path, dirfd.Join(pp.pod.Path, layout.VolumesDir+"/"+layout.Escape(layout.CSIPlugin)))
}

// keepIfOccupied keeps an unmounted mount point that holds files or cannot be read, and reports whether it did.
func (pp podPlanner) keepIfOccupied(t survey.Target) bool {
	switch t.Content {
	case survey.Files:
		pp.keep(codes.HoldsFiles, t.Path, diagnose.WhyOccupied(t))
	case survey.Unreadable:
		pp.keep(codes.NotUnderstood, t.Path, diagnose.WhyOccupied(t))
	default:
		return false
	}
	return true
}

func (pp podPlanner) removeTarget(code codes.Step, phase Phase, t survey.Target, what string) {
	if pp.keepIfOccupied(t) {
		return
	}
	step := Step{Code: code, Phase: phase, Action: ActionUnmount, Path: t.Path, Reason: what}
	if t.Point == nil {
		step.Action, step.Reason = ActionRemove, "the empty mount point of "+what
	}
	pp.add(step)
}

// MountsOf returns the outermost mount points in a CSI volume's directory.
func MountsOf(pod *survey.Pod, v *survey.Volume) []string {
	var paths []string
	for _, point := range pod.Points {
		if point.Outer == nil && dirfd.Within(point.Path, v.Dir) {
			paths = append(paths, point.Path)
		}
	}
	return paths
}

// keepForDriver keeps a volume whose CSI driver has to be called, and says how to bring that about. During a reset the
// kubelet is stopped, so the advice differs.
func (p *Plan) keepForDriver(path, reason string) {
	if p.Reset {
		p.keep(codes.NeedsDriver, path, reason+"; drain the node while the kubelet and the driver run, or bypass the driver")
		return
	}
	p.keep(codes.NeedsDriver, path, reason+callTheDriver)
}

func (pp podPlanner) removeCSI(v *survey.Volume) {
	driver, mounts := diagnose.DriverName(v.Metadata.Driver), MountsOf(pp.pod, v)
	extra := slices.DeleteFunc(slices.Clone(v.Extra), func(name string) bool { return slices.Contains(mounts, dirfd.Join(v.Dir, name)) })
	switch {
	case len(mounts) > 0 && !pp.BypassDriver && v.Metadata.Fault != "":
		pp.keep(codes.NeedsDriver, v.Dir, "it is still mounted, and a stock kubelet cannot call its driver: "+v.Metadata.Fault)
	case len(mounts) > 0 && !pp.BypassDriver:
		pp.keepForDriver(v.Dir, driver+" still has it mounted")
	case pp.keepIfOccupied(v.Target):
	case v.Staged != "" && !pp.BypassDriver:
		pp.keepForDriver(v.Dir, driver+" still has it staged")
	case len(extra) > 0:
		pp.keep(codes.HoldsFiles, dirfd.Join(v.Dir, extra[0]), "the kubelet did not put it there; move it elsewhere")
	case len(mounts) > 0:
		pp.add(Step{Code: codes.RemoveCSIVolume, Phase: PhaseVolumes, Action: ActionUnmount, Path: v.Path, Reason: "a volume, without " + driver, Volume: v})
	default:
		pp.add(Step{Code: codes.RemoveCSILeftover, Phase: PhaseVolumes, Action: ActionRemove, Path: v.Dir, Reason: "what is left of a CSI volume that is not mounted", Volume: v})
	}
}

// removeBlock plans to remove a block volume's link, its map file, or both. Either v or m may be nil.
func (pp podPlanner) removeBlock(v *survey.Volume, m *survey.Map) {
	switch {
	case m != nil && pp.keepIfUnderRoot(m.Path, m.Path, m.Published):
		return
	case v != nil && v.Plugin == layout.CSIPlugin && v.Staged != "" && !pp.BypassDriver:
		pp.keepForDriver(v.Dir, diagnose.DriverName(v.Metadata.Driver)+" still has it staged")
		return
	case m != nil && m.Published != "" && !pp.BypassDriver:
		pp.keep(codes.NeedsDriver, m.Published, diagnose.DriverName(m.Staged.Metadata.Driver)+" still has it published, and the pod has no link by which a stock kubelet would know")
		return
	case v != nil && pp.keepIfLoopMayBeLeaked(v):
		return
	}
	if m != nil {
		pp.add(Step{Code: codes.UnmapBlockVolume, Phase: PhaseBinds, Action: ActionUnmount, Path: m.Path, Reason: "a block volume's map file, and its loop device", Device: m})
	}
	if v != nil {
		pp.add(Step{Code: codes.RemoveBlockLink, Phase: PhaseVolumes, Action: ActionRemove, Path: v.Path, Reason: "a block volume's link", Volume: v})
	}
}

// keepIfLoopMayBeLeaked keeps a block volume's link if a loop device of unknown owner may be the volume's, and reports
// whether it did. The link is the last thing that connects the two.
func (pp podPlanner) keepIfLoopMayBeLeaked(v *survey.Volume) bool {
	if len(v.MayOwn) > 0 {
		pp.keep(codes.MayOwnLoop, v.Path, diagnose.DescribeCandidateLoops(v)+"; "+diagnose.DetachByHand)
	}
	return len(v.MayOwn) > 0
}

// uncover plans to take a mount off one of the kubelet's own directories. What it covered is unknown until the next scan.
func (pp podPlanner) uncover(point *survey.Point, phase Phase) {
	if len(point.Inner) > 0 {
		pp.keep(codes.Covered, point.Path, diagnose.DescribeMount(point.First())+" is mounted over the kubelet's directories, with other mounts in or beneath it; unmount it by hand")
		return
	}
	pp.add(Step{Code: codes.UncoverDirectory, Phase: phase, Action: ActionUnmount, Path: point.Path, Reason: "foreign mount over the kubelet's directories"})
}
