package reconstruct

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/podprocs"
	"github.com/unstick/unstick/internal/report"
)

func (s *survey) planPrune(plan *Plan, prune Prune) error {
	listed := map[types.UID]bool{}
	for _, uid := range prune.Listed {
		listed[uid] = true
	}
	if err := s.checkList(prune, listed); err != nil {
		return err
	}
	madeBefore := prune.ListedAt.Add(-prune.MinAge)
	var orphans []*pod
	for _, p := range s.sortedPods() {
		named := slices.Contains(prune.Only, p.UID)
		var reason string
		switch {
		case len(prune.Only) > 0 && !named, listed[p.UID] && !named:
			continue
		case listed[p.UID]:
			reason = "the pod is in the list"
		case p.static() && !named:
			reason = "a static pod need not be in the list; name it to have it removed"
		case len(p.Processes) > 0 && !p.allKilled():
			reason = "the pod has processes: " + report.NameSome(p.Processes)
		case p.hasDir && p.birth.time.IsZero():
			plan.keep(p.Path, "its age cannot be told, because it cannot be opened; if a mount covers it, release the pod first")
			continue
		case p.birth.time.After(madeBefore):
			reason = fmt.Sprintf("it was made less than %v before the list, or after it", prune.MinAge)
		default:
			orphans = append(orphans, p)
			continue
		}
		if named {
			plan.keep(p.Path, reason)
		} else {
			plan.spare(p.Path, reason)
		}
	}
	for _, path := range s.strays {
		plan.spare(path, "it is not a pod's directory")
	}
	s.planUnstaging(plan, s.planPods(plan, orphans), len(prune.Only) == 0, madeBefore)
	return nil
}

func (s *survey) checkList(prune Prune, listed map[types.UID]bool) error {
	switch {
	case s.partial:
		return errPartial
	case prune.MinAge < 0 || prune.ListedAt.IsZero():
		return errors.New("the list needs its time, and the least age must not be negative")
	case !slices.ContainsFunc(prune.Listed, func(uid types.UID) bool { return s.pods[uid] != nil && s.pods[uid].hasDir }):
		return errors.New("the list names no pod on this node; it may be another node's or another cluster's")
	}
	for _, p := range s.sortedPods() {
		// A debug pod that runs this program can be younger than a list that was copied into it.
		ours := slices.ContainsFunc(p.Processes, func(process Process) bool { return process.PID == os.Getpid() })
		if len(p.Processes) > 0 && !p.allKilled() && !listed[p.UID] && !p.static() && !ours && !p.birth.time.After(prune.ListedAt) {
			return fmt.Errorf("the list lacks pod %s, which is running here; it may be old, or limited to a namespace or a label", p.label())
		}
	}
	return nil
}

func (p *pod) static() bool { return !podprocs.IsAPIUID(string(p.UID)) }

func (p *pod) allKilled() bool {
	return !slices.ContainsFunc(p.Processes, func(process Process) bool { return !process.Killed })
}
