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
	// One file system can be dead in one directory and failing in another.
	failure codes.Failure
	// deleted is the directory whose deletion is the cause. The rest of its file system works.
	deleted string
}

func deletedDirectoryOf(p *survey.Point) string {
	if p.ShowsDeletedDirectory() {
		return p.Top().Root
	}
	return ""
}

// Source is a broken node-wide mount: a staged volume's, or a driver's own.
type Source struct {
	*survey.Point
	// Staged is nil for a driver's own.
	Staged *survey.Staged
	// Pods refer to it, or have a bind of it.
	Pods []*survey.Pod
}

// BrokenSources returns the dead and hung mounts in the plugins directory.
func BrokenSources(node *survey.Node) []Source {
	var sources []Source
	for _, st := range node.Staged {
		for _, point := range st.Points {
			if point.Broken() && point.Outer == nil {
				sources = append(sources, Source{Point: point, Staged: st, Pods: st.Pods})
			}
		}
	}
	for _, point := range node.Others {
		if !point.Broken() || point.Outer != nil || !dirfd.Within(point.Path, node.PluginsDir) {
			continue
		}
		source := Source{Point: point}
		for _, p := range node.Pods {
			if slices.ContainsFunc(p.Points, source.IsBoundAt) {
				source.Pods = append(source.Pods, p)
			}
		}
		sources = append(sources, source)
	}
	return sources
}

// IsBoundAt reports whether a pod's mount point has the same file system or, if only a directory is gone, that directory.
func (s Source) IsBoundAt(p *survey.Point) bool {
	return p.First().Device == s.Top().Device && (!s.ShowsDeletedDirectory() || p.First().Root == s.Top().Root)
}

// group puts the pods that share a cause under one finding.
func (j *Judge) group(own []Finding) []Finding {
	var findings []Finding
	var order []cause
	shared := map[cause][]Finding{}
	for _, f := range own {
		point := j.node.Points[f.Path]
		key := cause{code: f.Code, driver: f.Driver, failure: f.Failure}
		switch {
		case f.Code == codes.DriverMissing:
		// The advice to a pod that has files behind the mount must not drown among the others'.
		case (f.Code == codes.DeadMount || f.Code == codes.HungMount) && !mayLoseData(point):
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
	for _, source := range BrokenSources(j.node) {
		f := j.sourceFinding(source)
		key := cause{code: codes.DeadMount, device: source.Top().Device, failure: failureOf(source.Point), deleted: deletedDirectoryOf(source.Point)}
		if source.Health == report.Hung {
			f.Code, key.code = codes.HungStagedMount, codes.HungMount
		}
		shared[key] = slices.DeleteFunc(shared[key], func(member Finding) bool {
			explained := slices.Contains(f.Pods, member.Pods[0])
			if explained {
				f.absorb(member)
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

// absorb takes over another finding's severity and holders.
func (f *Finding) absorb(member Finding) {
	if slices.Index(severities, member.Severity) < slices.Index(severities, f.Severity) {
		f.Severity = member.Severity
	}
	for _, holder := range member.Holders {
		if !slices.Contains(f.Holders, holder) {
			f.Holders = append(f.Holders, holder)
		}
	}
}

// merge makes one finding of several pods' findings. Its advice is the one that comes first, for all to whom it applies.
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
		f.absorb(member)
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

func (j *Judge) sourceFinding(s Source) Finding {
	f := Finding{
		Code: codes.DeadStagedMount, Severity: codes.Stuck, Path: s.Path, Detail: describeBroken(s.Point), Pods: j.podRefs(s.Pods...),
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
	case heldFast(s.Point):
		f.Advice.Text = "end the holder or have it let go, and then release it"
	case !s.Dead():
		f.Advice.Text = "release it " + ifServerIsLost
	case anyPod(func(p *survey.Pod) bool { return !j.Ended(p) }):
		f.Advice.Text = "release it if its pods are deleted, and not just between restarts"
	default:
		f.Advice.Text, f.Advice.Safe = "release it, since no pod will use it again", true
	}
	return f
}
