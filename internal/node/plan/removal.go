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
	return p.weighVolumes()
}

const (
	notAPod       = "it is not a pod's directory"
	callTheDriver = "; restart the kubelet so that it calls the driver"
)

// removePods returns the pods of which the plan leaves nothing.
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
		pp, kept := podPlanner{Plan: p, pod: pod}, len(p.Kept)
		pp.removeMounts()
		pp.removeVolumes()
		pp.dropHolds()
		if gone[pod] = len(p.Kept) == kept; gone[pod] && pod.HasDir {
			pp.add(Step{Code: codes.DeletePodDirectory, Phase: PhaseDirectory, Action: ActionDelete, Path: pod.Path, Reason: "the pod's directory"})
			pp.listMounts(func(point *survey.Point) bool {
				return !dirfd.Within(point.Path, dirfd.Join(pod.Path, layout.VolumesDir))
			})
		}
	}
	return gone
}

// removeMounts takes what has to go before the volumes.
func (pp podPlanner) removeMounts() {
	for _, unknown := range pp.pod.Unknown {
		pp.keep(codes.NotUnderstood, unknown.Path, unknown.Why)
	}
	for _, point := range pp.pod.Points {
		switch {
		case point.Outermost() != point:
		case point.Role == layout.OnLayout:
			pp.uncover(point, PhaseBinds)
		case !pp.pod.HasDir, point.Role == layout.InPersistent && (pp.BypassDriver || !pp.inCSI(point)):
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
	needed := pp.keepNeeded()
	for _, v := range pp.pod.Volumes {
		switch _, isNeeded := overlapping(needed, v.Path); {
		case v.Plugin == "", isNeeded && layout.IsEphemeral(v.Plugin), pp.keepIfUnderRoot(v.Path, v.Path):
		case v.Metadata.Doubtful:
			pp.keep(codes.NotUnderstood, v.Dir, v.Metadata.Fault)
		case v.Block && v.Content == survey.Unreadable:
			pp.keep(codes.NotUnderstood, v.Dir, v.Err.Error())
		case v.Block:
			pp.removeBlock(v, v.Map)
		case layout.IsEphemeral(v.Plugin):
			pp.add(Step{Code: codes.DeleteEphemeralVolume, Phase: PhaseVolumes, Action: ActionDelete, Path: v.Path, Reason: "the pod's own files"})
			pp.listMounts(func(point *survey.Point) bool { return dirfd.Within(point.Path, v.Path) })
		case v.Plugin == layout.CSIPlugin:
			pp.removeCSI(v)
		default:
			pp.removeTarget(codes.RemoveVolume, PhaseVolumes, v.Target, "a volume of "+report.Quote(v.Plugin))
		}
	}
}

// listMounts names the mounts in the pod's own files that a deletion will take off, and says what becomes of their files.
func (pp podPlanner) listMounts(deleted func(*survey.Point) bool) {
	for _, point := range pp.pod.Points {
		if !point.Role.IsEphemeral() || point.Own || !deleted(point) {
			continue
		}
		m, fate := point.First(), "its files stay"
		if survey.IsWholeTmpfs(m) {
			fate = "its files, which are in memory, stay only while it has another mount"
		}
		pp.spare(codes.BehindMount, point.Path, diagnose.Describe(m)+" is unmounted from here, and "+fate)
	}
}

func (pp podPlanner) inCSI(point *survey.Point) bool {
	return dirfd.Within(point.Path, dirfd.Join(pp.pod.Path, layout.VolumesDir+"/"+layout.Escape(layout.CSIPlugin)))
}

// keepIfOccupied reports whether it kept the target.
func (pp podPlanner) keepIfOccupied(t survey.Target) bool {
	switch t.Content {
	case survey.Files:
		pp.keep(codes.HoldsFiles, t.Path, diagnose.Occupied(t))
	case survey.Unreadable:
		pp.keep(codes.NotUnderstood, t.Path, diagnose.Occupied(t))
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

// keepForDriver says how to get past the driver. A reset wants the kubelet stopped.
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

// removeBlock takes a pod's link, its map, or both.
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
	case v != nil && pp.keepIfMayOwn(v):
		return
	}
	if m != nil {
		pp.add(Step{Code: codes.UnmapBlockVolume, Phase: PhaseBinds, Action: ActionUnmount, Path: m.Path, Reason: "a block volume's map file, and its loop device", Device: m})
	}
	if v != nil {
		pp.add(Step{Code: codes.RemoveBlockLink, Phase: PhaseVolumes, Action: ActionRemove, Path: v.Path, Reason: "a block volume's link", Volume: v})
	}
}

// keepIfMayOwn keeps the link, which is the last thing that connects a leaked loop device with its volume.
func (pp podPlanner) keepIfMayOwn(v *survey.Volume) bool {
	if len(v.MayOwn) > 0 {
		pp.keep(codes.MayOwnLoop, v.Path, diagnose.DescribeMayOwn(v)+"; "+diagnose.DetachByHand)
	}
	return len(v.MayOwn) > 0
}

// uncover takes a mount off the kubelet's own directories. What it covered is unknown until the next scan.
func (pp podPlanner) uncover(point *survey.Point, phase Phase) {
	if len(point.Inner) > 0 {
		pp.keep(codes.Covered, point.Path, diagnose.Describe(point.First())+" is mounted over the kubelet's directories, with other mounts in or beneath it; unmount it by hand")
		return
	}
	pp.add(Step{Code: codes.UncoverDirectory, Phase: phase, Action: ActionUnmount, Path: point.Path, Reason: "foreign mount over the kubelet's directories"})
}
