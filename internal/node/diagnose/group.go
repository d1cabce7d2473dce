package diagnose

import (
	"cmp"
	"slices"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// cause is what several pods' findings can have in common.
type cause struct {
	code   codes.Finding
	device mounttable.Device
	driver string
	// failure is part of the cause because one file system can be dead in one directory and failing in another.
	failure codes.Failure
	// deleted is set where the cause is a bound directory that was deleted, while the rest of its file system works.
	deleted string
}

func deletedDirectoryOf(p *survey.Point) string {
	if p.ShowsDeletedDirectory() {
		return p.Top().Root
	}
	return ""
}

// NodeMount is a mount in the kubelet's plugins directory, from which pods' volumes are bound. It is a staged volume, or a
// mount that a driver has made for itself.
type NodeMount struct {
	*survey.Point
	// Staged is nil for a mount that a driver has made for itself.
	Staged *survey.Staged
	// Pods holds the pods whose volumes refer to the mount, or are binds of it.
	Pods []*survey.Pod
}

// BrokenNodeMounts returns the dead and hung mounts in the plugins directory.
func BrokenNodeMounts(node *survey.Node) []NodeMount {
	var sources []NodeMount
	for _, st := range node.Staged {
		for _, point := range st.Points {
			if point.Broken() && point.Outer == nil {
				sources = append(sources, NodeMount{Point: point, Staged: st, Pods: st.Pods})
			}
		}
	}
	for _, point := range node.Others {
		if !point.Broken() || point.Outer != nil || !dirfd.Within(point.Path, node.PluginsDir) {
			continue
		}
		source := NodeMount{Point: point}
		for _, p := range node.Pods {
			if slices.ContainsFunc(p.Points, source.IsBoundAt) {
				source.Pods = append(source.Pods, p)
			}
		}
		sources = append(sources, source)
	}
	return sources
}

// IsBoundAt reports whether a pod's mount point shows the same file system as s. If s is broken only because its directory
// was deleted, the pod's mount must also show that directory.
func (s NodeMount) IsBoundAt(p *survey.Point) bool {
	return p.First().Device == s.Top().Device && (!s.ShowsDeletedDirectory() || p.First().Root == s.Top().Root)
}

// groupByCause takes findings that each name one pod, and merges those that have the same cause.
func (d *Diagnoser) groupByCause(own []Finding) []Finding {
	var findings []Finding
	var order []cause
	shared := map[cause][]Finding{}
	for _, f := range own {
		point := d.node.Points[f.Path]
		key := cause{code: f.Code, driver: f.Driver, failure: f.Failure}
		switch {
		case f.Code == codes.DriverMissing:
		// A pod that has files behind the mount keeps a finding of its own, since it needs different advice.
		case (f.Code == codes.DeadMount || f.Code == codes.HungMount) && !mayLoseDataAt(point):
			key.device, key.deleted = point.Top().Device, deletedDirectoryOf(point)
		case f.Code == codes.ReadOnlyMount, f.Code == codes.SlowMount:
			key.device = point.Top().Device
		default:
			findings = append(findings, f)
			continue
		}
		if shared[key] == nil {
			order = append(order, key)
		}
		shared[key] = append(shared[key], f)
	}
	// A broken node-wide mount explains its pods' broken binds, so one finding replaces theirs.
	for _, source := range BrokenNodeMounts(d.node) {
		f := d.nodeMountFinding(source)
		key := cause{code: codes.DeadMount, device: source.Top().Device, failure: failureOf(source.Point), deleted: deletedDirectoryOf(source.Point)}
		if source.Health == report.Hung {
			f.Code, key.code = codes.HungStagedMount, codes.HungMount
		}
		shared[key] = slices.DeleteFunc(shared[key], func(member Finding) bool {
			explained := slices.Contains(f.Pods, member.Pods[0])
			if explained {
				f.takeSeverityAndHolders(member)
			}
			return explained
		})
		findings = append(findings, f)
	}
	for _, key := range order {
		findings = append(findings, merge(shared[key])...)
	}
	return findings
}

// takeSeverityAndHolders adds another finding's holders to f, and takes its severity if that is graver.
func (f *Finding) takeSeverityAndHolders(member Finding) {
	if slices.Index(severities, member.Severity) < slices.Index(severities, f.Severity) {
		f.Severity = member.Severity
	}
	for _, holder := range member.Holders {
		if !slices.Contains(f.Holders, holder) {
			f.Holders = append(f.Holders, holder)
		}
	}
}

// merge makes one finding of several pods' findings, and leaves those of a single pod as they are. The result has the
// advice that should be followed first, for all the pods that were given that advice. If any finding is a problem, the
// pods that only have a note are left out.
func merge(members []Finding) []Finding {
	if !slices.ContainsFunc(members, func(f Finding) bool { return f.Pods[0] != members[0].Pods[0] }) {
		return members
	}
	sortFindings(members)
	f := members[0]
	f.Pods, f.Advice.Pods, f.Holders = nil, nil, nil
	for _, member := range members {
		if member.isProblem() != f.isProblem() {
			continue
		}
		f.takeSeverityAndHolders(member)
		f.Persistent = f.Persistent || member.Persistent
		f.Pods = append(f.Pods, member.Pods...)
		if member.Advice.Text == f.Advice.Text {
			f.Advice.Pods = append(f.Advice.Pods, member.Advice.Pods...)
		}
	}
	slices.SortFunc(f.Pods, func(a, b PodRef) int { return cmp.Compare(a.UID, b.UID) })
	slices.Sort(f.Advice.Pods)
	f.Pods, f.Advice.Pods = slices.Compact(f.Pods), slices.Compact(f.Advice.Pods)
	return []Finding{f}
}

// nodeMountFinding reports a broken node-wide mount as dead. The caller changes the code if it is hung.
func (d *Diagnoser) nodeMountFinding(s NodeMount) Finding {
	f := Finding{
		Code: codes.DeadStagedMount, Severity: codes.Stuck, Path: s.Path, Detail: describeBroken(s.Point), Pods: d.podRefs(s.Pods...),
		Holders: slices.Clone(s.Holders), Advice: Advice{Remedy: codes.ReleaseStaged, Staged: s.Path},
		Failure: failureOf(s.Point), Persistent: true,
	}
	if s.Staged != nil {
		f.Driver = s.Staged.Metadata.Driver
	}
	anyPod := func(is func(*survey.Pod) bool) bool { return slices.ContainsFunc(s.Pods, is) }
	switch {
	case anyPod(func(p *survey.Pod) bool { return p.Running() && MayLoseData(p) }):
		f.Severity, f.Advice.Text = codes.Degraded, "do not delete its pods yet, since one has files behind a mount; release it once they have all been stopped"
	case anyPod((*survey.Pod).Running):
		f.Severity, f.Advice.Text = codes.Degraded, "delete all its pods together, and keep their successors off this node; release it once their processes have ended"
	case anyPod(func(p *survey.Pod) bool { return !p.Idle() }):
		f.Advice.Text = "release it once its pods' killed processes have ended, which may take a release with --force"
	case isKeptByHolders(s.Point):
		f.Advice.Text = "end the holder or have it let go, and then release it"
	case !s.Dead():
		f.Advice.Text = "release it " + ifServerIsLost
	case anyPod(func(p *survey.Pod) bool { return !d.Ended(p) }):
		f.Advice.Text = "release it if its pods are deleted, and not just between restarts"
	default:
		f.Advice.Text, f.Advice.Safe = "release it, since no pod will use it again", true
	}
	return f
}
