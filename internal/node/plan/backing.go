package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// needed returns what lies in a pod's directory and must outlast the plan, by this survey or a later one.
func (p *Plan) needed(node *survey.Node, pod *survey.Pod) []survey.Backing {
	return slices.DeleteFunc(slices.Clone(node.BackingsIn[pod.UID]), func(b survey.Backing) bool {
		return !b.Persistent && p.removing[b.UserPod] && (!b.Inline || p.BypassDriver)
	})
}

// NeededIn returns what must outlast the plan and would suffer from a deletion of dir, which is the pod's.
func (p *Plan) NeededIn(node *survey.Node, pod *survey.Pod, dir string) (survey.Backing, bool) {
	return overlapping(p.needed(node, pod), dir)
}

// overlapping returns the first backing from which a deletion of dir would take something.
func overlapping(backings []survey.Backing, dir string) (survey.Backing, bool) {
	for _, b := range backings {
		if dirfd.Within(b.Path, dir) || dirfd.Within(dir, b.Path) {
			return b, true
		}
	}
	return survey.Backing{}, false
}

// keepNeeded keeps the pod's directory, if others have their data in it.
func (pp podPlanner) keepNeeded() []survey.Backing {
	needed, told := pp.needed(pp.Node, pp.pod), map[string]bool{}
	for _, b := range needed {
		if !told[b.Path] {
			told[b.Path] = true
			pp.keep(codes.BacksVolume, b.Path, diagnose.DescribeBacking(b)+"; move that out of the pod's directory")
		}
	}
	return needed
}

// keepIfUnderRoot keeps a persistent volume whose data is due to be deleted: with the root, or with a pod that may be
// gone. Once it was unmounted, nothing would tell its files from the kubelet's. users are the volume's mount points.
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
	_, listed := p.List.Pods[types.UID(pod.UID)]
	return !listed && !pod.Running()
}

func (p *Plan) keepStagedIfUnderRoot(st *survey.Staged) bool {
	var users []string
	for _, point := range st.Points {
		users = append(users, point.Path)
	}
	return p.keepIfUnderRoot(st.Path, users...)
}
