package diagnose

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// The types in this file are public: package reconstruct has an alias of each, whose comment describes the fields.

// Diagnosis holds a node's findings, and for each pod with a problem the advice to follow first.
type Diagnosis struct {
	Findings []Finding
	Next     map[types.UID]Advice
}

// Finding is one cause, and the pods that it affects.
type Finding struct {
	Code       codes.Finding   `json:"code"`
	Severity   codes.Severity  `json:"severity"`
	Path       string          `json:"path,omitempty"`
	Detail     string          `json:"detail"`
	Driver     string          `json:"driver,omitempty"`
	Pods       []PodRef        `json:"pods"`
	Holders    []report.Holder `json:"holders,omitempty"`
	Advice     Advice          `json:"advice"`
	Failure    codes.Failure   `json:"failure,omitempty"`
	Persistent bool            `json:"persistent,omitempty"`
}

func (f Finding) isProblem() bool { return f.Severity != codes.Note }

// Advice is what to do about a finding. Its Text must make sense without the finding, since an Event may carry it alone.
type Advice struct {
	Remedy codes.Remedy `json:"remedy"`
	Text   string       `json:"text"`
	Safe   bool         `json:"safe"`
	Pods   []types.UID  `json:"pods,omitempty"`
	Staged string       `json:"staged,omitempty"`
	Frozen string       `json:"frozen,omitempty"`
}

// PodRef names a pod.
type PodRef struct {
	UID       types.UID `json:"uid"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name,omitempty"`
}

// podRefs names pods as the pod list does or, failing that, as the survey does.
func (d *Diagnoser) podRefs(pods ...*survey.Pod) (refs []PodRef) {
	for _, p := range pods {
		listed := d.listed(p)
		refs = append(refs, PodRef{UID: types.UID(p.UID), Namespace: cmp.Or(listed.Namespace, p.Namespace), Name: cmp.Or(listed.Name, p.Name)})
	}
	return refs
}
