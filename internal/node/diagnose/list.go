package diagnose

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
)

// MinAge is how much older than the pod list an unlisted pod's directory must be to count as an orphan's.
const MinAge = 10 * time.Minute

// PodList is what the API server said of the node's pods. It is public as reconstruct.PodList, which describes its fields.
type PodList struct {
	At         time.Time
	Pods       map[types.UID]ListedPod
	Namespaces []string
	Partial    bool
}

// ListedPod is one pod of a PodList. It is public as reconstruct.ListedPod, which describes its fields.
type ListedPod struct {
	Namespace, Name   string
	DeletedAt         time.Time
	Finished, Pending bool
	Finalizers        string
}

// listed returns the list's entry for a pod, which is zero if it has none.
func (d *Diagnoser) listed(p *survey.Pod) ListedPod { return d.list.Pods[types.UID(p.UID)] }

func (d *Diagnoser) isListed(p *survey.Pod) bool {
	_, has := d.list.Pods[types.UID(p.UID)]
	return has
}

// HasLogs reports whether a pod's log directory exists, which is where the survey gets the pod's name.
//
// The kubelet removes a deleted pod's logs, so an unlisted pod that has logs may be alive and between restarts. A list
// lacks such a pod if it was limited by a label, or if the pod is static, has no mirror pod, and has a UUID in its
// manifest.
func HasLogs(p *survey.Pod) bool { return p.Name != "" }

// SignOfLife says why an unlisted pod without processes may be alive all the same, or returns "".
func (d *Diagnoser) SignOfLife(p *survey.Pod) string {
	switch {
	case HasLogs(p):
		return "it still has logs, as a live pod has that is static or that a list limited by a label lacks"
	case d.logsErr != nil:
		return d.logsErr.Error()
	}
	return ""
}

// ErrNoLogs is wrapped by each error from LogsErr.
var ErrNoLogs = errors.New("only its logs tell a live pod that the list lacks from an orphan")

// LogsErr says why a pod that has no logs may still be alive. It is nil if the log directory can be trusted, or if the
// survey was not asked to look for logs.
func (d *Diagnoser) LogsErr() error { return d.logsErr }

// checkLogs guards against a wrong log directory, in which every pod would seem deleted. The right one has the logs of a
// running pod or, while no pod runs, of any pod.
func checkLogs(node *survey.Node) error {
	anyRuns := slices.ContainsFunc(node.Pods, (*survey.Pod).Running)
	switch {
	case node.PodLogs == "":
		return nil
	case node.PodLogsErr != nil:
		return fmt.Errorf("%w, and they cannot be read: %w", ErrNoLogs, node.PodLogsErr)
	case !slices.ContainsFunc(node.Pods, func(p *survey.Pod) bool { return HasLogs(p) && (p.Running() || !anyRuns) }):
		return fmt.Errorf("%w, and %s lacks even those of the live pods", ErrNoLogs, report.Quote(node.PodLogs))
	}
	return nil
}

// ListErr says why the list cannot be this node's whole list. It is nil if nothing speaks against it.
func (d *Diagnoser) ListErr() error { return d.listErr }

func (d *Diagnoser) checkList() error {
	switch {
	case d.list.Partial:
		return errors.New("the list is not the node's whole list")
	case !slices.ContainsFunc(d.node.Pods, func(p *survey.Pod) bool { return p.HasDir && d.isListed(p) }):
		return errors.New("the list names no pod on this node; it may be another node's or another cluster's")
	}
	for _, p := range d.node.Pods {
		// A debug pod that runs this program can be younger than a list that was copied into it.
		runsThisProgram := slices.ContainsFunc(p.Processes, func(process podprocs.Process) bool { return process.PID == d.node.OwnPID })
		mustBeListed := p.Running() && !p.Static() && !runsThisProgram && !p.Birth.Time.After(d.list.At)
		if mustBeListed && !d.isListed(p) {
			return fmt.Errorf("the list lacks pod %s, which is running here; it may be old, or limited to a namespace or a label", p)
		}
	}
	return nil
}

// whyOrphansMayBeMissed says why the list may fail to show that some pod on this node is gone, or returns "".
func (d *Diagnoser) whyOrphansMayBeMissed() string {
	if d.listErr != nil {
		return d.listErr.Error()
	}
	for _, p := range d.node.Pods {
		if !d.isListed(p) && d.MayBeInOtherNamespace(p) && d.mayBeOrphan(p) {
			return d.DescribeOneNamespace() + ", and pod " + p.String() + " may be another namespace's"
		}
	}
	return ""
}

// mayBeOrphan reports whether a pod's absence from a complete list would show that it is gone.
func (d *Diagnoser) mayBeOrphan(p *survey.Pod) bool {
	olderThanList := !p.Birth.Time.IsZero() && d.list.At.Sub(p.Birth.Time) >= MinAge
	return !p.Static() && !p.Running() && (olderThanList || !p.HasDir)
}

// ListedPodRuns reports whether a pod in the list is running. The kubelet has then started its pods, so a live pod that
// the list lacks would be noticed by its processes.
func (d *Diagnoser) ListedPodRuns() bool { return d.listedPodRuns }

// MayBeInOtherNamespace reports whether a pod may be missing from the list only because the list covers one namespace.
func (d *Diagnoser) MayBeInOtherNamespace(p *survey.Pod) bool {
	if len(d.list.Namespaces) != 1 || p.Namespace == d.list.Namespaces[0] {
		return false
	}
	// Once the kubelet has started its pods, another namespace's would be running too, unless it is between restarts.
	// It then still has its logs.
	return !d.listedPodRuns || HasLogs(p)
}

// DescribeOneNamespace explains a true result of MayBeInOtherNamespace.
func (d *Diagnoser) DescribeOneNamespace() string {
	return "the list covers only namespace " + report.Quote(d.list.Namespaces[0]) + ", as if -A was forgotten"
}
