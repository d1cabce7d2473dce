package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// Reset plans to remove every pod, mount and loop device under the root. One mount can hide or hold another, so the root
// is only clear once a plan of a fresh survey has no steps and keeps nothing.
func Reset(node *survey.Node, options Options) (*Plan, error) {
	if node.Partial {
		return nil, errPartial
	}
	if node.Kubelet != "" {
		return nil, KubeletRuns(node.Kubelet)
	}
	for _, pod := range node.Pods {
		if pod.Running() {
			return nil, fmt.Errorf("pod %s has processes: %s; stop all pods first, as crictl rmp --all --force does", pod, report.NameSome(pod.Processes))
		}
		if !pod.Idle() {
			return nil, fmt.Errorf("pod %s has killed processes that have not ended: %s; if a hung mount has them, release the pod with --force", pod, report.NameSome(pod.Processes))
		}
	}
	p := &Plan{Node: node, Options: options, Reset: true}
	gone := p.removePods(node.Pods)
	// staying holds the file systems of the volumes that are kept.
	staying := map[mounttable.Device]bool{}
	for _, pod := range node.Pods {
		for _, point := range pod.Points {
			if !gone[pod] && (point.Role == layout.OnPersistent || point.Role == layout.BesideCSI) {
				staying[point.First().Device] = true
			}
		}
	}
	for _, st := range node.Staged {
		switch {
		case stillUsed(st, gone):
		case p.keepStagedIfUnderRoot(st):
			staying[st.Point().First().Device] = true
		case st.Plugin == layout.CSIPlugin && !p.BypassDriver && st.Point() != nil:
			p.keepForDriver(st.Path, diagnose.DriverName(st.Metadata.Driver)+" still has it staged")
			staying[st.Point().First().Device] = true
		case st.Plugin != layout.CSIPlugin, p.BypassDriver, st.HoldsFiles:
			p.unstage(st)
		}
	}
	p.removeOtherMountsAndLoops(staying)
	p.detachUntiedLoops()
	p.keepUnknownFiles()
	if m := node.RootMount; m != nil {
		p.spare(codes.RootMount, node.Root, "this mount stays, and shows "+diagnose.DescribeMount(m)+"; rm -rf deletes all the files there, and cannot remove the mount point")
	}
	for _, text := range node.Unread {
		p.keep(codes.NotUnderstood, node.Root, text)
	}
	return p.withDataWarnings(), nil
}

// keepUnknownFiles reports the files under the root that are not the kubelet's. It is called after the unmounts have been
// planned, so that keeping these files holds none of those back.
func (p *Plan) keepUnknownFiles() {
	for _, unknown := range p.Node.UnknownFiles {
		var names []string
		for _, file := range unknown.Files {
			if !slices.ContainsFunc(p.Kept, func(k Kept) bool { return dirfd.Within(file, k.Path) }) {
				names = append(names, report.Quote(strings.TrimPrefix(file, unknown.Dir+"/")))
			}
		}
		if len(names) == 0 {
			continue // each of them is already kept for another reason
		}
		if unknown.More {
			names = append(names, "and more")
		}
		reason := "these files are not the kubelet's, and may be an unmounted volume's: " + strings.Join(names, ", ")
		if p.DiscardFiles {
			p.spare(codes.UnknownFiles, unknown.Dir, reason+"; they are given up, and go with the root")
		} else {
			p.keep(codes.UnknownFiles, unknown.Dir, reason+"; move them out of the root, or give them up with --discard-files")
		}
	}
}

// KubeletRuns is the refusal of a reset while that kubelet runs.
func KubeletRuns(which string) error {
	return fmt.Errorf("the kubelet is running (%s); stop it first", which)
}

// removeOtherMountsAndLoops plans to remove the mounts and loop devices under the root that belong to no volume. staying
// holds the file systems of the volumes that are kept.
func (p *Plan) removeOtherMountsAndLoops(staying map[mounttable.Device]bool) {
	node := p.Node
	// In reverse, each mount point comes before the ones that it lies in.
	for _, point := range slices.Backward(node.Others) {
		containsKept := slices.ContainsFunc(p.Kept, func(k Kept) bool { return dirfd.Within(k.Path, point.Path) })
		// While anything is kept, the mounts that make up the kubelet's own directories stay too.
		isPartOfLayout := point.SelfBind || dirfd.Within(node.PluginsDir, point.Path)
		switch {
		case point.Outermost() != point, containsKept, isPartOfLayout && len(p.Kept) > 0:
		case staying[point.First().Device] && !point.SelfBind && dirfd.Within(point.Path, node.PluginsDir):
			p.spare(codes.NeedsDriver, point.Path, "a volume that is kept is bound from it")
		default:
			reason := diagnose.DescribeMount(point.First())
			if point.SelfBind {
				reason = "a directory that is bound over itself"
			}
			p.Steps = append(p.Steps, Step{Code: codes.RemoveOtherMount, Phase: PhaseOthersMounts, Action: ActionUnmount, Path: point.Path, Reason: reason, Point: point})
		}
	}
	for _, l := range node.OtherLoops {
		if !p.backsAKeptMount(l, staying) {
			p.Steps = append(p.Steps, Step{Code: codes.DetachOtherLoop, Phase: PhaseOthersLoops, Action: ActionDetach, Path: l.Device, Reason: "a loop device on " + report.Quote(l.File), Loop: l})
		}
	}
}

// detachUntiedLoops plans to detach the loop devices of unknown owner whose recorded file name lies under the root. Since
// all pods go, the owner does not matter. If a volume is kept for its driver, it might be the owner, so they all stay.
func (p *Plan) detachUntiedLoops() {
	if slices.ContainsFunc(p.Kept, func(k Kept) bool { return k.Code == codes.NeedsDriver }) {
		return
	}
	for _, l := range p.Node.UntiedLoops {
		if dirfd.Within(l.Name, p.Node.Root) {
			l.Deduced = true
			p.Steps = append(p.Steps, Step{Code: codes.DetachOtherLoop, Phase: PhaseOthersLoops, Action: ActionDetach, Path: l.Device, Reason: "a loop device that has lost its file under the root", Loop: l})
		}
	}
}

// backsAKeptMount reports whether a loop device's file holds a persistent volume, or a file system that stays mounted.
func (p *Plan) backsAKeptMount(l survey.Loop, staying map[mounttable.Device]bool) bool {
	for _, backings := range p.Node.BackingsOf {
		if slices.ContainsFunc(backings, func(b survey.Backing) bool { return b.Persistent && b.Path == l.File }) {
			return true
		}
	}
	return slices.ContainsFunc(p.Node.Table.Mounts, func(m mounttable.Mount) bool { return m.Source == l.Device && staying[m.Device] })
}
