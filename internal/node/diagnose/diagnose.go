// Package diagnose says what a survey means: what is wrong, how much that matters, and what to do about it.
// It makes no system call and reads no clock.
package diagnose

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/reconstruct/codes"
)

// Patience is how long a state counts as passing. The kubelet waits up to 122 s between two tries.
const Patience = 5 * time.Minute

// Judge answers questions about one survey.
type Judge struct {
	node *survey.Node
	list PodList
	// mounting holds the CSI drivers that are seen to mount their volumes.
	mounting map[string]bool
	// staged holds the staged volumes by their paths.
	staged map[string]*survey.Staged
	// doubt says why the list cannot show that any pod is gone, and vouched that a listed pod runs.
	doubt   error
	vouched bool
	// logsDoubt says why a pod's lack of logs shows nothing.
	logsDoubt error
}

// New takes the zero PodList if there is none.
func New(node *survey.Node, list PodList) *Judge {
	j := &Judge{node: node, list: list, mounting: map[string]bool{}, staged: map[string]*survey.Staged{}}
	for _, p := range node.Pods {
		_, listed := list.Pods[types.UID(p.UID)]
		j.vouched = j.vouched || listed && p.Running() && !p.Static()
		for _, v := range p.Volumes {
			j.mounting[v.Metadata.Driver] = j.mounting[v.Metadata.Driver] || v.Point != nil
		}
	}
	for _, st := range node.Staged {
		j.staged[st.Path] = st
		j.mounting[st.Metadata.Driver] = j.mounting[st.Metadata.Driver] || st.Point() != nil
	}
	j.doubt, j.logsDoubt = j.checkList(), checkLogs(node)
	return j
}

// Diagnose judges the whole node.
func (j *Judge) Diagnose() Diagnosis {
	d := Diagnosis{Next: map[types.UID]Advice{}}
	var findings []Finding
	for _, p := range j.node.Pods {
		own := j.podFindings(p)
		if len(own) > 0 && own[0].isProblem() {
			d.Next[types.UID(p.UID)] = own[0].Advice
		}
		findings = append(findings, own...)
	}
	if d.Findings = j.group(findings); !j.node.Partial {
		d.Findings = slices.Concat(d.Findings, j.unusedStaged(d.Next), j.buriedStaged(), j.unmountedStaged(), j.nodeFindings())
	}
	// JSON shows the difference between a nil list and an empty one.
	d.Findings = append([]Finding{}, d.Findings...)
	for i, f := range d.Findings {
		d.Findings[i].Pods = append([]PodRef{}, f.Pods...)
	}
	sortFindings(d.Findings)
	for _, f := range d.Findings {
		for _, p := range f.Pods {
			if _, has := d.Next[p.UID]; !has && f.isProblem() {
				d.Next[p.UID] = f.Advice
			}
		}
	}
	if caution := j.dataCaution(); caution != "" {
		for i, f := range d.Findings {
			d.Findings[i].Advice = f.Advice.after(caution)
		}
		for p, advice := range d.Next {
			d.Next[p] = advice.after(caution)
		}
	}
	return d
}

var (
	severities = []codes.Severity{codes.DataAtRisk, codes.Stuck, codes.Degraded, codes.Note}
	// remedies is the order in which to follow advice. Each may make the later ones needless.
	remedies = []codes.Remedy{
		codes.StopThenRelease, codes.Thaw, codes.ForceRelease, codes.Release, codes.ReleaseStaged, codes.MoveFiles, codes.DeleteThenRelease,
		codes.StopHolder, codes.DetachLoop, codes.RestoreDriver, codes.BypassDriver, codes.RestartKubelet, codes.RecreatePod,
		codes.Prune, codes.ReuseVolume, codes.Inspect, codes.Wait,
	}
)

func sortFindings(findings []Finding) {
	slices.SortStableFunc(findings, func(a, b Finding) int {
		if graver := slices.Index(severities, a.Severity) - slices.Index(severities, b.Severity); graver != 0 {
			return graver
		}
		return slices.Index(remedies, a.Advice.Remedy) - slices.Index(remedies, b.Advice.Remedy)
	})
}

// recent reports whether t is less than Patience before the survey.
func (j *Judge) recent(t time.Time) bool { return j.node.At.Sub(t) < Patience }
