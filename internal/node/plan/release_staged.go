package plan

import (
	"fmt"
	"slices"

	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// releaseStaged plans to unmount each broken node-wide mount that Options.Staged names, after its pods' binds of it. It
// skips the binds of the pods in released, whose own release already covers them.
func (p *Plan) releaseStaged(released []*survey.Pod) error {
	sources, err := p.chosenNodeMounts()
	if err != nil {
		return err
	}
	for _, pod := range p.Node.Pods {
		if slices.Contains(released, pod) {
			continue
		}
		pp := podPlanner{Plan: p, pod: pod}
		for _, point := range pp.inReleaseOrder() {
			bound := func(s diagnose.NodeMount) bool { return slices.Contains(s.Pods, pod) && s.IsBoundAt(point) }
			if point.Broken() && point.Outermost() == point && slices.ContainsFunc(sources, bound) {
				pp.releaseMount(point, []string{"a bind of the staged mount"})
			}
		}
	}
	for _, s := range sources {
		p.Steps = append(p.Steps, Step{
			Code: codes.ReleaseStagedMount, Phase: PhaseStaging, Action: ActionUnmount, Path: s.Path,
			Reason: string(s.Health) + " staged mount", Point: s.Point, Staged: s.Staged, Users: s.Pods,
		})
	}
	return nil
}

// chosenNodeMounts resolves the paths in Options.Staged. It refuses a mount that works, or whose pods have processes.
func (p *Plan) chosenNodeMounts() ([]diagnose.NodeMount, error) {
	if len(p.Staged) == 0 {
		return nil, nil
	}
	var chosen []diagnose.NodeMount
	broken := diagnose.BrokenNodeMounts(p.Node)
	for _, path := range p.Staged {
		i := slices.IndexFunc(broken, func(s diagnose.NodeMount) bool {
			return s.Path == path || s.Staged != nil && (s.Staged.Path == path || s.Staged.Dir == path)
		})
		switch {
		case i >= 0 && !slices.ContainsFunc(chosen, func(s diagnose.NodeMount) bool { return s.Point == broken[i].Point }):
			chosen = append(chosen, broken[i])
		case i >= 0:
		case slices.ContainsFunc(p.Node.Staged, func(st *survey.Staged) bool { return dirfd.Within(path, st.Dir) && st.Point() == nil }):
			// It has been released already.
		case p.Node.Points[path] != nil && dirfd.Within(path, p.Node.PluginsDir):
			return nil, fmt.Errorf("the mount at %s is neither dead nor hung, and is left to its driver", report.Quote(path))
		default:
			return nil, fmt.Errorf("no staged volume is mounted at %s", report.Quote(path))
		}
	}
	for _, s := range chosen {
		if i := slices.IndexFunc(s.Pods, func(pod *survey.Pod) bool { return !pod.Idle() }); i >= 0 {
			return nil, fmt.Errorf("pod %s uses %s, and has processes: %s; it can be released once all its pods have ended, and a scan says how to end them",
				s.Pods[i], report.Quote(s.Path), report.NameSome(s.Pods[i].Processes))
		}
	}
	return chosen, nil
}
