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

// settleTime is how long the kubelet gets to finish a job before its delay counts as a problem. The kubelet waits up to
// 122 s between two tries.
const settleTime = 5 * time.Minute

// Diagnoser interprets one survey of a node, together with the API server's list of its pods.
type Diagnoser struct {
	node *survey.Node
	list PodList
	// driversThatMount holds the CSI drivers that have a mount on this node. Some drivers only write files.
	driversThatMount map[string]bool
	// staged holds the staged volumes by their paths.
	staged map[string]*survey.Staged
	// listedPodRuns says that a pod in the list, other than a static one, is running.
	listedPodRuns bool
	// listErr says why a pod's absence from the list proves nothing, and logsErr the same of a pod's lack of logs.
	listErr, logsErr error
}

// New returns a Diagnoser for a survey. A caller that has no pod list passes the zero PodList.
func New(node *survey.Node, list PodList) *Diagnoser {
	d := &Diagnoser{node: node, list: list, driversThatMount: map[string]bool{}, staged: map[string]*survey.Staged{}}
	for _, p := range node.Pods {
		d.listedPodRuns = d.listedPodRuns || d.isListed(p) && p.Running() && !p.Static()
		for _, v := range p.Volumes {
			d.driversThatMount[v.Metadata.Driver] = d.driversThatMount[v.Metadata.Driver] || v.Point != nil
		}
	}
	for _, st := range node.Staged {
		d.staged[st.Path] = st
		d.driversThatMount[st.Metadata.Driver] = d.driversThatMount[st.Metadata.Driver] || st.Point() != nil
	}
	d.listErr, d.logsErr = d.checkList(), checkLogs(node)
	return d
}

// Diagnose returns the findings about each pod and, unless the survey is partial, those about the node as a whole.
func (d *Diagnoser) Diagnose() Diagnosis {
	result := Diagnosis{Next: map[types.UID]Advice{}}
	var findings []Finding
	for _, p := range d.node.Pods {
		own := d.podFindings(p)
		if len(own) > 0 && own[0].isProblem() {
			result.Next[types.UID(p.UID)] = own[0].Advice
		}
		findings = append(findings, own...)
	}
	result.Findings = d.groupByCause(findings)
	if !d.node.Partial {
		result.Findings = slices.Concat(result.Findings, d.unusedStagedFindings(result.Next), d.stackedStagedFindings(), d.unmountedStagedFindings(), d.nodeFindings())
	}
	// JSON shows the difference between a nil list and an empty one.
	result.Findings = append([]Finding{}, result.Findings...)
	for i, f := range result.Findings {
		result.Findings[i].Pods = append([]PodRef{}, f.Pods...)
	}
	sortFindings(result.Findings)
	// A pod without a problem of its own may have one through a staged volume.
	for _, f := range result.Findings {
		for _, p := range f.Pods {
			if _, has := result.Next[p.UID]; !has && f.isProblem() {
				result.Next[p.UID] = f.Advice
			}
		}
	}
	if caution := d.cautionBeforeTeardowns(); caution != "" {
		for i, f := range result.Findings {
			result.Findings[i].Advice = f.Advice.withCaution(caution)
		}
		for p, advice := range result.Next {
			result.Next[p] = advice.withCaution(caution)
		}
	}
	return result
}

var (
	// severities has the gravest first.
	severities = []codes.Severity{codes.DataAtRisk, codes.Stuck, codes.Degraded, codes.Note}
	// remedies is the order in which to follow advice, since each remedy may make the later ones needless.
	remedies = []codes.Remedy{
		codes.StopThenRelease, codes.Thaw, codes.ForceRelease, codes.Release, codes.ReleaseStaged, codes.MoveFiles, codes.DeleteThenRelease,
		codes.StopHolder, codes.DetachLoop, codes.RestoreDriver, codes.BypassDriver, codes.RestartKubelet, codes.RecreatePod,
		codes.Prune, codes.ReuseVolume, codes.Inspect, codes.Wait,
	}
)

// sortFindings puts the gravest first, and among equals the one whose advice should be followed first.
func sortFindings(findings []Finding) {
	slices.SortStableFunc(findings, func(a, b Finding) int {
		if graver := slices.Index(severities, a.Severity) - slices.Index(severities, b.Severity); graver != 0 {
			return graver
		}
		return slices.Index(remedies, a.Advice.Remedy) - slices.Index(remedies, b.Advice.Remedy)
	})
}

// isRecent reports whether t is less than settleTime before the survey.
func (d *Diagnoser) isRecent(t time.Time) bool { return d.node.At.Sub(t) < settleTime }
