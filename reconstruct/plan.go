package reconstruct

import (
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/mountutil"
)

// Plan is a list of changes that has not been made yet. Changing its fields does not change what Apply does.
type Plan struct {
	Steps []Step `json:"steps"`
	// Kept is what should go and cannot safely: the job is not finished while there is any.
	Kept []Kept `json:"kept"`
	// Spared is what is meant to stay.
	Spared []Kept `json:"spared"`

	options planOptions
	tasks   []task
	// err is why no plan could be made.
	err error
}

// Step is one change.
type Step struct {
	// Pod is empty for a staged mount.
	Pod types.UID `json:"pod,omitempty"`
	// Action is "abort", "await", "detach", "unmount", "remove" (rmdir and known files only) or "delete" (with all
	// that is in it). More may be added.
	Action string `json:"action"`
	Path   string `json:"path"`
	// Reason is one line that is safe to print.
	Reason string `json:"reason"`
	// Shared lists the other mounts that an abort cuts off.
	Shared []string `json:"shared,omitempty"`
}

// Kept is something that a plan leaves in place.
type Kept struct {
	Path string `json:"path"`
	// Reason is one line that is safe to print.
	Reason string `json:"reason"`
}

// PlanOption adjusts a plan.
type PlanOption func(*planOptions)

type planOptions struct {
	mounter      mountutil.Interface
	observe      func(mountutil.Event)
	observeStep  func(Step, error)
	bypassDriver bool
	force        bool
}

// WithMounter has the plain unmounts of volumes and subPaths go through mounter.
func WithMounter(mounter mountutil.Interface) PlanOption {
	return func(o *planOptions) { o.mounter = mounter }
}

// WithObserver has observe told of each mount that is removed, and of a long deletion's progress:
// one event at a time, and none after Apply has returned.
func WithObserver(observe func(mountutil.Event)) PlanOption {
	return func(o *planOptions) { o.observe = observe }
}

// WithStepObserver has observe told how each step ended, in order. A step that was not tried has an error too.
func WithStepObserver(observe func(Step, error)) PlanOption {
	return func(o *planOptions) { o.observeStep = observe }
}

// BypassDriver lets a removal take CSI volumes, and the staged mounts that no pod uses then, without their driver.
// It is for a driver that is gone for good.
func BypassDriver() PlanOption { return func(o *planOptions) { o.bypassDriver = true } }

// WithForce lets a release abort the hung mounts that killed processes are stuck in, or that something holds.
// That cuts off everybody who shares the connection, in other pods too.
func WithForce() PlanOption { return func(o *planOptions) { o.force = true } }

// ErrNeedsForce is PlanRelease's refusal of a pod that WithForce would free.
var ErrNeedsForce = errors.New("killed processes that a hung mount keeps from ending")

// PlanRemoval plans to remove the directories of pods that the caller knows to be gone for good.
// It keeps a CSI volume whose driver must still be called, files in a persistent volume's mount point,
// and a pod that Scan saw processes of. A pod that is not on the node needs no step.
func (n *Node) PlanRemoval(uids []types.UID, opts ...PlanOption) *Plan {
	plan := n.newPlan(opts)
	if plan.err == nil {
		n.survey.planRemoval(plan, uids)
	}
	return plan
}

// PlanRelease plans to take away what blocks the kubelet's teardown of these pods, and leaves the teardown itself
// to the kubelet: no healthy volume is unmounted, and no metadata removed. It refuses a pod that has processes.
func (n *Node) PlanRelease(uids []types.UID, opts ...PlanOption) (*Plan, error) {
	plan := n.newPlan(opts)
	if plan.err == nil {
		plan.err = n.survey.planRelease(plan, uids)
	}
	return plan.orError()
}

// Prune says which pods PlanPrune may remove.
type Prune struct {
	// Listed holds the pods that the API server has for this node; a static pod by the UID of its directory.
	Listed []types.UID
	// ListedAt is when that list was made. A directory stays unless it was MinAge old by then.
	ListedAt time.Time
	MinAge   time.Duration
	// Only, if it is not empty, limits the plan to these pods. A static pod is only removed if it is among them.
	Only []types.UID
}

// PlanPrune is PlanRemoval for the pods that are not listed. It refuses a list that cannot be this node's whole list.
func (n *Node) PlanPrune(prune Prune, opts ...PlanOption) (*Plan, error) {
	plan := n.newPlan(opts)
	if plan.err == nil {
		plan.err = n.survey.planPrune(plan, prune)
	}
	return plan.orError()
}

func (n *Node) newPlan(opts []PlanOption) *Plan {
	plan := &Plan{Steps: []Step{}, Kept: []Kept{}, Spared: []Kept{}}
	for _, opt := range opts {
		opt(&plan.options)
	}
	if n == nil || n.survey == nil {
		plan.err = errors.New("the node did not come from Scan")
	}
	return plan
}

func (p *Plan) orError() (*Plan, error) {
	if p.err != nil {
		return nil, p.err
	}
	return p, nil
}
