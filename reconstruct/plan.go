package reconstruct

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/plan"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/reconstruct/codes"
)

// Plan is a list of changes that has not been made yet. Changing its fields does not change what Apply does.
type Plan struct {
	Steps []Step `json:"steps"`
	// Kept is what should go and cannot safely: the job is not finished while there is any.
	Kept []Kept `json:"kept"`
	// Spared is what is meant to stay.
	Spared []Kept `json:"spared"`
	// Warnings is what to know before applying it.
	Warnings []Warning `json:"warnings"`

	options planOptions
	plan    *plan.Plan
	// err is why no plan could be made.
	err error
}

// Step is one change.
type Step struct {
	// Pod is empty for what belongs to the whole node, such as a staged mount.
	Pod types.UID `json:"pod,omitempty"`
	// Action is "abort", "await", "detach", "unmount", "remove" (rmdir and known files only) or "delete" (with all
	// that is in it). More may be added.
	Action string `json:"action"`
	Path   string `json:"path"`
	// Reason is one line that is safe to print.
	Reason string `json:"reason"`
	// Shared lists the other mounts that an abort cuts off.
	Shared []string `json:"shared,omitempty"`
	// Code says what the step does, more finely than Action.
	Code codes.Step `json:"code"`
}

// Kept is something that a plan leaves in place.
type Kept struct {
	Path string `json:"path"`
	// Reason is one line that is safe to print.
	Reason string     `json:"reason"`
	Code   codes.Kept `json:"code"`
}

// Warning is something to know before applying a plan.
type Warning struct {
	Path string `json:"path"`
	// Reason is one line that is safe to print.
	Reason string        `json:"reason"`
	Code   codes.Warning `json:"code"`
}

// PlanOption adjusts a plan.
type PlanOption func(*planOptions)

type planOptions struct {
	mounter     mountutil.Interface
	observe     func(mountutil.Event)
	observeStep func(Step, error)
	plan.Options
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
func BypassDriver() PlanOption { return func(o *planOptions) { o.BypassDriver = true } }

// WithForce lets a release abort the hung mounts that killed processes are stuck in, or that something holds.
// That cuts off everybody who shares the connection, in other pods too.
func WithForce() PlanOption { return func(o *planOptions) { o.Force = true } }

// WithPodList tells a release which pods have ended. It warns of any other pod that it changes.
func WithPodList(list *PodList) PlanOption { return func(o *planOptions) { o.List = list.internal() } }

// SkipRefused has a release go on past a pod that it must refuse, and put that pod in Kept.
func SkipRefused() PlanOption { return func(o *planOptions) { o.SkipRefused = true } }

// WithStaged has a release also take the dead or hung node-wide mounts at these paths, with their pods' binds of them.
// It refuses one whose pods have processes. The metadata stays, so that the kubelet still calls the driver.
func WithStaged(paths ...string) PlanOption {
	return func(o *planOptions) { o.Staged = append(o.Staged, paths...) }
}
