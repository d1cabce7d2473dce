package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// Condition is the agent's own condition of the node.
const Condition corev1.NodeConditionType = "VolumeTeardownStuck"

// Node reads the node.
func (c *Client) Node(ctx context.Context) (*corev1.Node, error) {
	var node corev1.Node
	if err := c.rest.Get().Resource("nodes").Name(c.node).Timeout(requestTimeout).Do(ctx).Into(&node); err != nil {
		return nil, fmt.Errorf("get node %s: %w", c.node, err)
	}
	return &node, nil
}

// SetCondition writes the Condition or, given nil, removes it.
func (c *Client) SetCondition(ctx context.Context, condition *corev1.NodeCondition) (err error) {
	entry := []byte(`{"type":"` + Condition + `","$patch":"delete"}`)
	if condition != nil {
		entry, err = json.Marshal(condition)
	}
	if err == nil {
		err = c.rest.Patch(types.StrategicMergePatchType).Resource("nodes").Name(c.node).SubResource("status").
			Body(fmt.Appendf(nil, `{"status":{"conditions":[%s]}}`, entry)).Timeout(requestTimeout).Do(ctx).Error()
	}
	if err != nil {
		return fmt.Errorf("set the condition of node %s: %w", c.node, err)
	}
	return nil
}

// HasSuccessor reports whether the DaemonSet will put another agent on this node when this one has stopped.
// An uninstall takes the agent's rights before its pod ends, so a refusal means no.
func (c *Client) HasSuccessor(ctx context.Context, namespace, daemonSet string) (bool, error) {
	var set struct {
		Metadata metav1.ObjectMeta
		Spec     struct{ Template corev1.PodTemplateSpec }
	}
	text, err := c.rest.Get().AbsPath("/apis/apps/v1/namespaces", namespace, "daemonsets", daemonSet).
		SetHeader("Accept", runtime.ContentTypeJSON).Timeout(requestTimeout).DoRaw(ctx)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		return false, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &set)
	}
	if err != nil || set.Metadata.DeletionTimestamp != nil {
		return false, err
	}
	node, err := c.Node(ctx)
	if err != nil {
		return false, err
	}
	pod := &corev1.Pod{Spec: set.Spec.Template.Spec}
	fits, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	// The DaemonSet's controller adds a toleration for the taints that say how the node is doing.
	return fits && !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.Contains(toleratedByDaemons, taint.Key) &&
			!scheduling.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, &taint, true)
	}), err
}

var toleratedByDaemons = []string{
	corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable,
	corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure,
}
