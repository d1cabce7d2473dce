package plan

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// Prune plans a Removal of the orphans: the pods that options.List lacks, and that were at least minAge old when the list
// was made. Unless only is nil, it is limited to the pods named there. It refuses a list that cannot be this node's whole
// list.
func Prune(node *survey.Node, minAge time.Duration, only []string, options Options) (*Plan, error) {
	p, diagnoser := &Plan{Node: node, Options: options}, diagnose.New(node, options.List)
	switch {
	case node.Partial:
		return nil, errPartial
	case minAge < 0 || p.List.At.IsZero():
		return nil, errors.New("the list needs its time, and the least age must not be negative")
	case diagnoser.ListErr() != nil:
		return nil, diagnoser.ListErr()
	}
	orphans := p.findOrphans(minAge, only)
	if only == nil {
		if unproven := slices.DeleteFunc(slices.Clone(orphans), func(pod *survey.Pod) bool { return !diagnoser.MayBeInOtherNamespace(pod) }); len(unproven) > 0 {
			return nil, fmt.Errorf("%s, and these pods may be another namespace's: %s; name them if they are gone", diagnoser.DescribeOneNamespace(), report.NameSome(unproven))
		}
		if diagnoser.LogsErr() != nil && len(orphans) > 0 {
			return nil, fmt.Errorf("%w; name the pods that are gone", diagnoser.LogsErr())
		}
		orphans = slices.DeleteFunc(orphans, func(pod *survey.Pod) bool { return p.spareIfHasLogs(diagnoser, pod) })
	}
	if len(orphans) > 0 && !diagnoser.ListedPodRuns() {
		p.warn(codes.NoPodRuns, node.PodsDir, "no listed pod is running, so nothing here confirms that the list is whole; a pod that it lacks loses its emptyDirs")
	}
	for _, pod := range orphans {
		if sign := diagnoser.SignOfLife(pod); sign != "" {
			p.warn(codes.MayBeRestarting, pod.Path, "pod "+pod.String()+" may only be between restarts: "+sign)
		}
	}
	for _, path := range node.Strays {
		p.spare(codes.NotAPod, path, notAPod)
	}
	p.unstageUnused(p.removePods(orphans), only == nil, p.List.At.Add(-minAge))
	return p.withDataWarnings(), nil
}

func (p *Plan) spareIfHasLogs(diagnoser *diagnose.Diagnoser, pod *survey.Pod) bool {
	if diagnose.HasLogs(pod) {
		p.spare(codes.HasLogs, pod.Path, "pod "+pod.String()+" may be alive: "+diagnoser.SignOfLife(pod)+"; name it to have it removed")
	}
	return diagnose.HasLogs(pod)
}

func (p *Plan) findOrphans(minAge time.Duration, only []string) []*survey.Pod {
	var orphans []*survey.Pod
	for _, pod := range p.Node.Pods {
		// Leaving a pod that the caller has named means that the job is not done. Leaving any other is normal.
		named, leave := slices.Contains(only, pod.UID), p.spare
		if named {
			leave = p.keep
		}
		switch listed := p.isListed(pod); {
		case only != nil && !named, listed && !named:
		case listed:
			leave(codes.Listed, pod.Path, "the pod is in the list")
		case pod.Static() && !named:
			leave(codes.StaticPod, pod.Path, "a static pod need not be in the list; name it to have it removed")
		case pod.Running():
			leave(codes.HasProcesses, pod.Path, "the pod has processes: "+report.NameSome(pod.Processes))
		case pod.HasDir && pod.Birth.Time.IsZero():
			p.keep(codes.NotUnderstood, pod.Path, "its age cannot be told, because it cannot be opened; if a mount covers it, release the pod first")
		case pod.Birth.Time.After(p.List.At.Add(-minAge)):
			leave(codes.TooYoung, pod.Path, fmt.Sprintf("it was made less than %v before the list, or after it; make a new list once it is that old", minAge))
		default:
			orphans = append(orphans, pod)
		}
	}
	return orphans
}
