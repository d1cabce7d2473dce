package reconstruct

import (
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/node/plan"
)

// ErrNeedsForce is PlanRelease's refusal of a pod that WithForce would free.
var ErrNeedsForce = plan.ErrNeedsForce

// PlanRemoval plans to remove the directories of pods that the caller knows to be gone for good.
// It keeps a CSI volume whose driver must still be called, files in a persistent volume's mount point,
// and a pod that Scan saw processes of. A pod that is not on the node needs no step.
// If no plan can be made, as with an option that is not for it, the result has no steps and its Apply says why.
func (n *Node) PlanRemoval(uids []types.UID, opts ...PlanOption) *Plan {
	return n.plan(forRemoval, opts, func(options plan.Options) (*plan.Plan, error) {
		return plan.Removal(n.survey, asStrings(uids), options), nil
	})
}

// PlanRelease plans to take away what blocks the kubelet's teardown of these pods, and leaves the teardown itself
// to the kubelet: no healthy volume is unmounted, and no metadata removed. It refuses a pod that has processes.
func (n *Node) PlanRelease(uids []types.UID, opts ...PlanOption) (*Plan, error) {
	return n.plan(forRelease, opts, func(options plan.Options) (*plan.Plan, error) {
		return plan.Release(n.survey, asStrings(uids), options)
	}).orError()
}

// Prune says which pods PlanPrune may remove.
type Prune struct {
	// Listed holds the pods that the API server has for this node; a static pod by the UID of its directory.
	Listed []types.UID
	// ListedAt is when that list was made. A pod's directory is only removed if it was at least MinAge old by then.
	ListedAt time.Time
	MinAge   time.Duration
	// Only limits the plan to these pods. Nil means no limit, and an empty list means no pod.
	// A static pod is only removed if it is named here. So is a pod whose logs Scan has found with WithPodLogs.
	Only []types.UID
	// Namespaces is as in PodList.
	Namespaces []string
}

// PlanPrune is PlanRemoval for the pods that the API server no longer lists. It refuses a list that cannot be this node's whole list.
func (n *Node) PlanPrune(prune Prune, opts ...PlanOption) (*Plan, error) {
	return n.plan(forPrune, opts, func(options plan.Options) (*plan.Plan, error) {
		options.List = PodList{At: prune.ListedAt, Pods: map[types.UID]ListedPod{}, Namespaces: prune.Namespaces}
		for _, uid := range prune.Listed {
			options.List.Pods[uid] = ListedPod{}
		}
		return plan.Prune(n.survey, prune.MinAge, asStrings(prune.Only), options)
	}).orError()
}

// PlanReset plans to remove every pod's directory, mount and loop device under the root, and keeps what PlanRemoval
// would. It also keeps the files under the root that are not the kubelet's, unless DiscardFiles is given.
// It refuses while the kubelet or a pod runs. One mount can hide or hold another, so scan and plan again
// after Apply: the root is safe to delete once a plan has no Steps and nothing Kept.
func (n *Node) PlanReset(opts ...PlanOption) (*Plan, error) {
	return n.plan(forReset, opts, func(options plan.Options) (*plan.Plan, error) { return plan.Reset(n.survey, options) }).orError()
}

var errNotScanned = errors.New("the node did not come from Scan")

func (n *Node) plan(kind planner, opts []PlanOption, makePlan func(plan.Options) (*plan.Plan, error)) *Plan {
	p := &Plan{Steps: []Step{}, Kept: []Kept{}, Spared: []Kept{}, Warnings: []Warning{}, err: errNotScanned}
	p.options.planner = kind
	for _, opt := range opts {
		opt(&p.options)
	}
	if p.options.unusedOptionErr != nil {
		p.err = p.options.unusedOptionErr
		return p
	}
	if n == nil || n.survey == nil {
		return p
	}
	if p.plan, p.err = makePlan(p.options.Options); p.err != nil {
		return p
	}
	for _, step := range p.plan.Steps {
		p.Steps = append(p.Steps, summarizeStep(step))
	}
	p.Kept = append(p.Kept, p.plan.Kept...)
	p.Spared = append(p.Spared, p.plan.Spared...)
	p.Warnings = append(p.Warnings, p.plan.Warnings...)
	return p
}

func summarizeStep(step plan.Step) Step {
	public := Step{Action: step.Action, Path: step.Path, Reason: step.Reason, Shared: slices.Clone(step.Shared), Code: step.Code, Persistent: step.Persistent}
	if step.Pod != nil {
		public.Pod = types.UID(step.Pod.UID)
	}
	return public
}

func (p *Plan) orError() (*Plan, error) {
	if p.err != nil {
		return nil, p.err
	}
	return p, nil
}

// asStrings keeps the difference between nil and empty.
func asStrings(uids []types.UID) []string {
	if uids == nil {
		return nil
	}
	all := []string{}
	for _, uid := range uids {
		all = append(all, string(uid))
	}
	return all
}
