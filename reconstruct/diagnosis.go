package reconstruct

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/reconstruct/codes"
)

// PodList is what the API server says of the node's pods.
//
//	type PodList struct {
//		// At is when the list was made.
//		At time.Time
//		// Pods holds them by the name of their directory, which for a static pod is not its mirror's UID.
//		Pods map[types.UID]ListedPod
//		// Namespaces holds the namespaces of the listed pods, on any node. If there is only one, the list may have been
//		// limited to it, and is trusted less. A caller who knows that the list covers all namespaces leaves it empty.
//		Namespaces []string
//		// Partial says that a pod may exist without being in it.
//		Partial bool
//	}
type PodList = diagnose.PodList

// ListedPod is one pod of a PodList.
//
//	type ListedPod struct {
//		Namespace, Name string
//		// DeletedAt is the pod's deletion timestamp, or zero.
//		DeletedAt time.Time
//		// Finished says that its phase is Succeeded or Failed.
//		Finished bool
//		// Pending says that its phase is Pending, as it is until its init containers have run.
//		Pending bool
//		// Finalizers holds the names of its finalizers, with commas between them.
//		Finalizers string
//	}
type ListedPod = diagnose.ListedPod

// Diagnosis says what matters on a node.
//
//	type Diagnosis struct {
//		// Findings has the gravest first. The node is healthy if all have the severity codes.Note.
//		Findings []Finding
//		// Next holds, for each pod that has a problem, the advice to follow first.
//		Next map[types.UID]Advice
//	}
type Diagnosis = diagnose.Diagnosis

// Finding is one cause, and the pods that it affects.
//
//	type Finding struct {
//		Code     codes.Finding  `json:"code"`
//		Severity codes.Severity `json:"severity"`
//		// Path is where it was found. For a file system that several pods share and no driver has staged, it is in one of them.
//		Path string `json:"path,omitempty"`
//		// Detail is one line that is safe to print.
//		Detail string `json:"detail"`
//		// Driver is the name of a CSI driver that is missing, or that has staged the volume.
//		Driver  string             `json:"driver,omitempty"`
//		Pods    []PodRef           `json:"pods"`
//		Holders []mountutil.Holder `json:"holders,omitempty"`
//		Advice  Advice             `json:"advice"`
//		// Failure and Persistent are as in Obstacle.
//		Failure    codes.Failure `json:"failure,omitempty"`
//		Persistent bool          `json:"persistent,omitempty"`
//	}
type Finding = diagnose.Finding

// PodRef names a pod as far as the node or the list can.
//
//	type PodRef struct {
//		UID       types.UID `json:"uid"`
//		Namespace string    `json:"namespace,omitempty"`
//		Name      string    `json:"name,omitempty"`
//	}
type PodRef = diagnose.PodRef

// Advice is what to do about a finding.
//
//	type Advice struct {
//		Remedy codes.Remedy `json:"remedy"`
//		// Text says what to do, and what must hold before that. It is one line that is safe to print.
//		Text string `json:"text"`
//		// Safe says that a program can apply the remedy now, with nothing more to check.
//		Safe bool `json:"safe"`
//		// Pods and Staged are what to apply it to. Staged is a path for WithStaged.
//		Pods   []types.UID `json:"pods,omitempty"`
//		Staged string      `json:"staged,omitempty"`
//		// Frozen is the mount point to thaw.
//		Frozen string `json:"frozen,omitempty"`
//	}
type Advice = diagnose.Advice

// Diagnose says which of the node's obstacles are problems, and what to do about them. list may be nil, but only a list
// shows that a pod is deleted, and so that a release is safe. A scan with OnlyPods does not show which pods run, so its
// only finding says that a whole scan is needed.
func (n *Node) Diagnose(list *PodList) Diagnosis {
	if n == nil || n.survey == nil || !n.survey.KnowsUsers() {
		needsWholeScan := Finding{
			Code: codes.Unreadable, Severity: codes.Degraded, Detail: "a diagnosis needs a scan of the whole node", Pods: []PodRef{},
			Advice: Advice{Remedy: codes.Inspect, Text: "scan without OnlyPods"},
		}
		return Diagnosis{Findings: []Finding{needsWholeScan}, Next: map[types.UID]Advice{}}
	}
	return diagnose.New(n.survey, *cmp.Or(list, &PodList{})).Diagnose()
}
