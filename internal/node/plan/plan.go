// Package plan works out, from a survey and a request, which changes to make. It makes no system call.
// Package apply makes the changes.
//
// A release unmounts what keeps the kubelet from tearing a pod down, and leaves the rest to the kubelet. A prune removes
// pods that the kubelet has left behind, with their directories. A reset clears the whole node.
package plan

import (
	"errors"
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// Plan is a list of changes that has not been made yet.
type Plan struct {
	Node  *survey.Node
	Steps []Step
	// Both lists hold what the plan leaves in place. Kept should go and cannot be removed safely, so the job stays
	// unfinished. Spared is meant to stay.
	Kept, Spared []Kept
	Warnings     []Warning

	Options
	// Reset says that the kubelet must stay stopped, and that the root is about to be deleted.
	Reset bool
	// removing holds the UIDs of the pods whose mounts the plan removes.
	removing map[string]bool
}

// Options adjusts a plan.
type Options struct {
	// BypassDriver lets a plan remove CSI volumes without calling their driver.
	BypassDriver bool
	// Force lets a release abort the connection of a hung mount.
	Force bool
	// Confirmed says that a person accepts the plan's warnings.
	Confirmed bool
	// DiscardFiles lets a reset finish although the root has files that are not the kubelet's.
	DiscardFiles bool
	// SkipRefused has a release list a pod that it refuses under Kept and go on, where it would otherwise fail.
	SkipRefused bool
	// Staged holds the paths of the broken staged (node-wide) mounts that a release is to unmount.
	Staged []string
	// List is the API server's list of the node's pods, or zero.
	List diagnose.PodList
}

// Step is one change, with the parts of the survey that it acts on. Callers see a summary of it, as reconstruct.Step.
type Step struct {
	Code codes.Step
	// Pod is nil for what belongs to the whole node.
	Pod *survey.Pod
	// Action is the kind of change, such as ActionUnmount. Code says more exactly what it is for.
	Action, Path, Reason string
	// Shared lists the other mounts that an abort cuts off.
	Shared []string
	// Persistent says that the step unmounts or aborts a persistent volume, or a driver's own mount.
	Persistent bool

	Phase Phase
	// Warned says that the plan warns of the writes that this step may lose.
	Warned bool
	// HeldBack is why the step must not be taken, if the caller has left out one that it depends on.
	HeldBack error
	// These are what the step acts on. Which of them are set depends on its Code.
	Point  *survey.Point
	Volume *survey.Volume
	Device *survey.Map
	Staged *survey.Staged
	Loop   survey.Loop
	Hold   survey.Hold
	// Users holds the pods that use a staged mount. The step is only taken if they still have no processes.
	Users []*survey.Pod
}

// Kept is something that a plan leaves in place. It is public as reconstruct.Kept.
type Kept struct {
	Path   string     `json:"path"`
	Reason string     `json:"reason"`
	Code   codes.Kept `json:"code"`
}

// Warning is something to know before applying a plan. It is public as reconstruct.Warning.
type Warning struct {
	Path   string        `json:"path"`
	Reason string        `json:"reason"`
	Code   codes.Warning `json:"code"`
}

// Phase orders a plan's steps. If one of a pod's steps fails, its other steps of that phase are still tried, and those of
// later phases are not. Steps that belong to no pod wait until all steps of earlier phases have ended.
type Phase int

// The phases, in order.
const (
	// PhaseAbort ends the connections of hung mounts, which frees the processes that are blocked in them.
	PhaseAbort Phase = iota
	// PhaseAwait waits for the pod's processes to end.
	PhaseAwait
	// PhaseBinds is for what is bound from a volume: subPaths and map files.
	PhaseBinds
	PhaseVolumes
	// PhaseDirectory is for what may only go after the volumes, such as the pod's directory.
	PhaseDirectory

	// The remaining phases are for steps that belong to no pod.
	PhaseStaging
	// In these two, a reset removes the mounts and loop devices under the root that are no pod's and no staged volume's.
	PhaseOthersMounts
	PhaseOthersLoops
)

// The values of Step.Action. ActionRemove removes only empty directories and known files, while ActionDelete deletes
// a directory with all that is in it.
const (
	ActionAbort   = "abort"
	ActionAwait   = "await"
	ActionDetach  = "detach"
	ActionUnmount = "unmount"
	ActionRemove  = "remove"
	ActionDelete  = "delete"
)

var errPartial = errors.New("this plan needs a scan of the whole node")

func (p *Plan) isListed(pod *survey.Pod) bool {
	_, listed := p.List.Pods[types.UID(pod.UID)]
	return listed
}

// keep records something that should go and cannot safely, so that the job stays unfinished.
func (p *Plan) keep(code codes.Kept, path, reason string) {
	p.Kept = append(p.Kept, Kept{Code: code, Path: path, Reason: reason})
}

// spare records something that is meant to stay.
func (p *Plan) spare(code codes.Kept, path, reason string) {
	p.Spared = append(p.Spared, Kept{Code: code, Path: path, Reason: reason})
}

func (p *Plan) warn(code codes.Warning, path, reason string) {
	p.Warnings = append(p.Warnings, Warning{Code: code, Path: path, Reason: reason})
}

// Only returns a copy of the plan with just the steps that wanted marks. Leaving a step out has the effect of its failure:
// the same pod's steps of later phases are held back.
func (p *Plan) Only(wanted []bool) *Plan {
	only := *p
	only.Steps, only.removing = nil, maps.Clone(p.removing)
	firstLeftOut := map[*survey.Pod]*Step{}
	for i, step := range p.Steps {
		switch earlier := firstLeftOut[step.Pod]; {
		case wanted[i]:
			if earlier != nil && step.Phase > earlier.Phase {
				step.HeldBack = fmt.Errorf("not tried, because the step at %s was taken out of the plan", report.Quote(earlier.Path))
			}
			only.Steps = append(only.Steps, step)
		case step.Pod != nil && earlier == nil:
			firstLeftOut[step.Pod] = &p.Steps[i]
			delete(only.removing, step.Pod.UID)
		}
	}
	return &only
}

// podPlanner adds one pod's steps to a plan.
type podPlanner struct {
	*Plan
	pod *survey.Pod
}

// isDeleted reports whether the pod list has a deletion timestamp for the pod.
func (pp podPlanner) isDeleted() bool { return !pp.List.Pods[types.UID(pp.pod.UID)].DeletedAt.IsZero() }

func (pp podPlanner) add(step Step) {
	step.Pod = pp.pod
	pp.Steps = append(pp.Steps, step)
}

// dropHolds removes the files with which the node agent keeps the kubelet from tearing down the pod's volumes. It is
// called after the unmounts have been planned. Each of its steps first checks that its own volume has no mount left
// that the kubelet did not make, so a failed unmount keeps only that volume's hold.
func (pp podPlanner) dropHolds() {
	for _, h := range pp.pod.Holds {
		pp.add(Step{Code: codes.DropHold, Phase: PhaseVolumes, Action: ActionRemove, Path: h.Path, Reason: "the node agent's hold", Hold: h})
	}
}
