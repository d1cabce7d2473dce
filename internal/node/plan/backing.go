package plan

import (
	"slices"

	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// othersDataIn returns the paths in a pod's directory from which other volumes take data that must outlast the plan. node
// is the plan's own survey, or a later one.
func (p *Plan) othersDataIn(node *survey.Node, pod *survey.Pod) []survey.Backing {
	return slices.DeleteFunc(slices.Clone(node.BackingsIn[pod.UID]), func(b survey.Backing) bool {
		// Data that is not persistent is only needed while the volume that shows it stays.
		userIsRemoved := p.removing[b.UserPod] && (!b.Inline || p.BypassDriver)
		return !b.Persistent && userIsRemoved
	})
}

// NeededIn reports whether deleting dir, which belongs to pod, would delete data that another volume still needs.
func (p *Plan) NeededIn(node *survey.Node, pod *survey.Pod, dir string) (survey.Backing, bool) {
	return firstOverlapping(p.othersDataIn(node, pod), dir)
}

// firstOverlapping returns the first backing from which a deletion of dir would take something.
func firstOverlapping(backings []survey.Backing, dir string) (survey.Backing, bool) {
	for _, b := range backings {
		if dirfd.Within(b.Path, dir) || dirfd.Within(dir, b.Path) {
			return b, true
		}
	}
	return survey.Backing{}, false
}

// keepOthersData keeps each path in the pod's directory from which another volume takes its data, and returns them.
func (pp podPlanner) keepOthersData() []survey.Backing {
	needed, reported := pp.othersDataIn(pp.Node, pp.pod), map[string]bool{}
	for _, b := range needed {
		if !reported[b.Path] {
			reported[b.Path] = true
			pp.keep(codes.BacksVolume, b.Path, diagnose.DescribeBacking(b)+"; move that out of the pod's directory")
		}
	}
	return needed
}

// keepIfUnderRoot keeps the persistent volume at path if its data lies in a directory that is about to be deleted: the
// kubelet's root in a reset, or the directory of a pod that may be gone. The mount is the only sign that those files are a
// volume's, so it has to stay. users are the volume's mount points. It reports whether it kept the volume.
func (p *Plan) keepIfUnderRoot(path string, users ...string) bool {
	for _, user := range users {
		for _, b := range p.Node.BackingsOf[user] {
			if b.Persistent && (p.Reset || p.mayBeGone(p.Node.Pod(p.Node.PodOf(b.Path)))) {
				p.keep(codes.DataUnderRoot, path, "its files are in "+report.Quote(b.Path)+"; move that out of the root")
				return true
			}
		}
	}
	return false
}

func (p *Plan) mayBeGone(pod *survey.Pod) bool {
	if pod == nil {
		return false
	}
	return !p.isListed(pod) && !pod.Running()
}

func (p *Plan) keepStagedIfUnderRoot(st *survey.Staged) bool {
	var users []string
	for _, point := range st.Points {
		users = append(users, point.Path)
	}
	return p.keepIfUnderRoot(st.Path, users...)
}
