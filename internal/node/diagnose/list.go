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

// MinAge is how much older than a list a pod's directory must be for a diagnosis to call it an orphan.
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

// fate is what the list says of a pod.
type fate int

const (
	unknown fate = iota
	live
	finished
	// deleted and overdue are pods with a deletion timestamp, before and after Patience has run out.
	deleted
	overdue
	gone
)

func (j *Judge) fate(p *survey.Pod) fate {
	switch listed, has := j.list.Pods[types.UID(p.UID)]; {
	case has && !listed.DeletedAt.IsZero() && j.recent(listed.DeletedAt):
		return deleted
	case has && !listed.DeletedAt.IsZero():
		return overdue
	case has && listed.Finished:
		return finished
	case has:
		return live
	case j.doubt != nil, !j.mayBeOrphan(p), j.MayBeUnlisted(p):
		return unknown
	}
	return gone
}

// Ended reports whether the list, or the kubelet's attempt at a held volume, shows that a pod will start no more containers.
func (j *Judge) Ended(p *survey.Pod) bool {
	fate := j.fate(p)
	return fate > live && (fate != gone || j.SignOfLife(p) == "") || askedFor(p)
}

// HasLogs reports whether a pod's log directory exists. The kubelet removes a deleted pod's, so an unlisted pod that has
// one may be between restarts, and only missing from a list that was limited by a label, or be a static pod without a
// mirror whose manifest sets a UUID.
func HasLogs(p *survey.Pod) bool { return p.Name != "" }

// SignOfLife says why an unlisted pod without processes may be alive all the same, or returns "".
func (j *Judge) SignOfLife(p *survey.Pod) string {
	switch {
	case HasLogs(p):
		return "it still has logs, as a live pod has that is static or that a list limited by a label lacks"
	case j.logsDoubt != nil:
		return j.logsDoubt.Error()
	}
	return ""
}

// ErrNoLogs is in each LogsDoubt.
var ErrNoLogs = errors.New("only its logs tell a live pod that the list lacks from an orphan")

// LogsDoubt says why a pod that has no logs may be alive. It is nil if the survey was not asked to look for logs.
func (j *Judge) LogsDoubt() error { return j.logsDoubt }

// checkLogs takes a directory for the kubelet's only if it has the logs of a running pod or, while none runs, of any pod.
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

// Doubt says why the list cannot be this node's whole list. It is nil if nothing speaks against it.
func (j *Judge) Doubt() error { return j.doubt }

func (j *Judge) checkList() error {
	listed := func(p *survey.Pod) bool { _, has := j.list.Pods[types.UID(p.UID)]; return has }
	switch {
	case j.list.Partial:
		return errors.New("the list is not the node's whole list")
	case !slices.ContainsFunc(j.node.Pods, func(p *survey.Pod) bool { return p.HasDir && listed(p) }):
		return errors.New("the list names no pod on this node; it may be another node's or another cluster's")
	}
	for _, p := range j.node.Pods {
		// A debug pod that runs this program can be younger than a list that was copied into it.
		ours := slices.ContainsFunc(p.Processes, func(process podprocs.Process) bool { return process.PID == j.node.OwnPID })
		if p.Running() && !listed(p) && !p.Static() && !ours && !p.Birth.Time.After(j.list.At) {
			return fmt.Errorf("the list lacks pod %s, which is running here; it may be old, or limited to a namespace or a label", p)
		}
	}
	return nil
}

// gap says why the list cannot show that some pod here is gone, or returns "".
func (j *Judge) gap() string {
	if j.doubt != nil {
		return j.doubt.Error()
	}
	for _, p := range j.node.Pods {
		if _, listed := j.list.Pods[types.UID(p.UID)]; !listed && j.MayBeUnlisted(p) && j.mayBeOrphan(p) {
			return j.OneNamespace() + ", and pod " + p.String() + " may be another namespace's"
		}
	}
	return ""
}

// mayBeOrphan reports whether a whole list would have to name the pod.
func (j *Judge) mayBeOrphan(p *survey.Pod) bool {
	return !p.Static() && !p.Running() && (!p.HasDir || !p.Birth.Time.IsZero() && j.list.At.Sub(p.Birth.Time) >= MinAge)
}

// Vouched reports whether a listed pod runs. The kubelet has then started its pods, and one that the list lacks would show.
func (j *Judge) Vouched() bool { return j.vouched }

// MayBeUnlisted reports whether a pod may only be missing from the list because that covers one namespace.
func (j *Judge) MayBeUnlisted(p *survey.Pod) bool {
	if len(j.list.Namespaces) != 1 || p.Namespace == j.list.Namespaces[0] {
		return false
	}
	// The kubelet removes a deleted pod's logs, so one that has them is likely alive whatever else runs.
	return !j.vouched || p.Name != ""
}

// OneNamespace says why MayBeUnlisted is true.
func (j *Judge) OneNamespace() string {
	return "the list covers only namespace " + report.Quote(j.list.Namespaces[0]) + ", as if -A was forgotten"
}
