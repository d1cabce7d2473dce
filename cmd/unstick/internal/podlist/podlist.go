// Package podlist reads what kubectl or crictl prints of pods, as JSON or YAML, and says whether that can be all of them.
package podlist

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/unstick/unstick/internal/sys/report"
)

// Command prints a list that every one of unstick's commands accepts.
const Command = "kubectl get pods -A --field-selector spec.nodeName=NODE -o json"

// Pod is what the list says of one pod.
type Pod struct {
	Namespace, Name string
	// DeletedAt is the deletion timestamp, or zero.
	DeletedAt time.Time
	// Finished and Pending are from the pod's phase.
	Finished, Pending bool
	// Finalizers holds the names of its first few finalizers, with commas between them.
	Finalizers string
}

// Absent is a listed pod that has no directory on the node.
type Absent struct{ UID, Namespace, Name, NodeName string }

// List is what Read found.
type List struct {
	// Pods holds the wanted ones, by the name of their directory on the node.
	Pods map[string]Pod
	// Absent holds the pods that were asked for by name or UID, and are not wanted.
	Absent []Absent
	// NodeName is where the wanted pods are scheduled.
	NodeName string
	// Namespaces holds the first two of all the pods' namespaces, which is enough to tell one from several.
	Namespaces []string
	// Partial says why a pod may exist without being in the list. It is empty for a whole one.
	Partial string
	// FromRuntime says that it is crictl's, which knows nothing of deletions.
	FromRuntime bool
}

// object is a pod, a sandbox of crictl's, or the list around them. JSON matches the fields whatever their case.
type object struct {
	Kind     string
	Metadata struct {
		UID, Namespace, Name string
		DeletionTimestamp    string `yaml:"deletionTimestamp"`
		Finalizers           []string
		Annotations          struct {
			Hash   string `json:"kubernetes.io/config.hash" yaml:"kubernetes.io/config.hash"`
			Mirror string `json:"kubernetes.io/config.mirror" yaml:"kubernetes.io/config.mirror"`
		}
		Continue           string
		RemainingItemCount int64 `yaml:"remainingItemCount"`
	}
	Spec struct {
		NodeName string `yaml:"nodeName"`
	}
	Status struct{ Phase string }
	// State is set only in crictl's list.
	State string
}

// Read checks the whole list, and returns the pods whose directory's name wanted accepts.
// asked holds the names and UIDs to look for among the others.
func Read(source io.Reader, wanted func(uid string) bool, asked ...string) (List, error) {
	c := collector{wanted: wanted, asked: asked, list: List{Pods: map[string]Pod{}}}
	text, err := findStart(source)
	if err == nil && text.isJSON {
		err = c.readJSON(text)
	} else if err == nil {
		err = c.readYAML(text)
	}
	if err == nil && c.count == 0 {
		err = errors.New("it has no pods")
	}
	if err != nil {
		return List{}, fmt.Errorf("%w; make it with: %s", err, Command)
	}
	return c.list, nil
}

var (
	errCutShort     = errors.New("it is cut short")
	errTrailingText = errors.New("something follows the list")
)

// collector builds a List from one item at a time.
type collector struct {
	wanted func(string) bool
	asked  []string
	list   List
	count  int
}

// finish checks the object around the items, which says whether they are a whole list of pods.
func (c *collector) finish(top object) error {
	switch {
	case top.Kind == "Pod" && c.count == 0:
		c.list.Partial = "it is a single pod"
		return c.add(top)
	case c.list.FromRuntime:
	case top.Kind == "" && c.count > 0:
		return errors.New("it has items and no kind, so it may be cut short or filtered")
	case top.Kind != "List" && top.Kind != "PodList":
		return fmt.Errorf("it is not a list of pods: its kind is %s", report.Quote(top.Kind))
	case top.Metadata.Continue != "" || top.Metadata.RemainingItemCount > 0:
		return errors.New("it is one page of several")
	}
	return nil
}

func (c *collector) add(item object) error {
	c.count++
	pod, err := podOf(item)
	if err != nil {
		return fmt.Errorf("item %d %w", c.count, err)
	}
	if strings.HasPrefix(item.State, "SANDBOX_") {
		c.list.FromRuntime, c.list.Partial = true, "it is crictl's, which lacks the pods that have not started, and so gives names only"
	}
	if pod.Namespace != "" && len(c.list.Namespaces) < 2 && !slices.Contains(c.list.Namespaces, pod.Namespace) {
		c.list.Namespaces = append(c.list.Namespaces, pod.Namespace)
	}
	// A static pod's directory has the kubelet's own UID for it, which its mirror only mentions.
	// Deleting a mirror does not delete the pod.
	meta, static := item.Metadata, Pod{Namespace: pod.Namespace, Name: pod.Name}
	found := false
	for _, uid := range []string{meta.Annotations.Hash, meta.Annotations.Mirror, meta.UID} {
		for _, spelling := range []string{uid, strings.ToLower(uid)} {
			if uid == "" || !c.wanted(spelling) {
				continue
			}
			found = true
			if c.list.Pods[spelling] = static; uid == meta.UID {
				c.list.Pods[spelling] = pod
			}
			if item.Spec.NodeName != "" {
				c.list.NodeName = item.Spec.NodeName
			}
		}
	}
	if !found && (slices.Contains(c.asked, meta.Name) || slices.Contains(c.asked, meta.UID)) {
		c.list.Absent = append(c.list.Absent, Absent{UID: meta.UID, Namespace: meta.Namespace, Name: meta.Name, NodeName: item.Spec.NodeName})
	}
	return nil
}

func podOf(item object) (pod Pod, err error) {
	const longestName, mostFinalizers = 253, 8
	meta := item.Metadata
	switch {
	case item.Kind != "" && item.Kind != "Pod":
		return Pod{}, fmt.Errorf("is a %s, and not a pod", report.Quote(item.Kind))
	case meta.UID == "":
		return Pod{}, errors.New("has no UID")
	case strings.ContainsFunc(meta.UID+meta.Annotations.Hash, func(c rune) bool { return c <= ' ' || c > '~' }):
		// Such a UID would match no directory, and its pod would pass for an orphan.
		return Pod{}, fmt.Errorf("has a damaged UID: %q", report.Quote(meta.UID+meta.Annotations.Hash))
	case max(len(meta.Name), len(meta.Namespace), len(item.Spec.NodeName)) > longestName:
		return Pod{}, errors.New("has a name that is too long for a pod")
	}
	pod = Pod{Namespace: meta.Namespace, Name: meta.Name, Finished: item.Status.Phase == "Succeeded" || item.Status.Phase == "Failed"}
	pod.Pending, pod.Finalizers = item.Status.Phase == "Pending", strings.Join(meta.Finalizers[:min(len(meta.Finalizers), mostFinalizers)], ", ")
	if meta.DeletionTimestamp == "" {
		return pod, nil
	}
	// A YAML library that rewrites the list puts a space between the date and the time.
	if pod.DeletedAt, err = time.Parse(time.RFC3339, strings.Replace(meta.DeletionTimestamp, " ", "T", 1)); err != nil {
		return Pod{}, fmt.Errorf("has a deletionTimestamp that is not in RFC 3339: %s", report.Quote(meta.DeletionTimestamp))
	}
	return pod, nil
}
