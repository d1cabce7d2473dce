package reconstruct

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/node/plan"
	"github.com/unstick/unstick/reconstruct/codes"
)

// Plan is a list of changes that has not been made yet. Only one that a Node has made can be applied: its JSON is for reading.
type Plan struct {
	// Steps is what Apply does. A caller may take steps out, and may not add, change or reorder any.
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
	// Persistent says that the step unmounts or aborts what Obstacle.Persistent describes.
	Persistent bool `json:"persistent,omitempty"`
}

// Kept is something that a plan leaves in place.
//
//	type Kept struct {
//		Path string `json:"path"`
//		// Reason is one line that is safe to print.
//		Reason string     `json:"reason"`
//		Code   codes.Kept `json:"code"`
//	}
type Kept = plan.Kept

// Warning is something to know before applying a plan.
//
//	type Warning struct {
//		Path string `json:"path"`
//		// Reason is one line that is safe to print.
//		Reason string        `json:"reason"`
//		Code   codes.Warning `json:"code"`
//	}
type Warning = plan.Warning
