package cluster

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
)

// Events sends Events, and never waits. client-go retries each, and merges repeats.
type Events struct {
	ctx      context.Context
	client   *Client
	recorder record.EventRecorder
}

// Events starts the sending, which lasts until ctx ends.
func (c *Client) Events(ctx context.Context) *Events {
	// By default all Events about one object share an allowance, and one frequent reason would use it up.
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		SpamKeyFunc: func(e *corev1.Event) string { return string(e.InvolvedObject.UID) + "/" + e.Reason },
	}))
	e := &Events{ctx, c, broadcaster.NewRecorder(c.scheme, corev1.EventSource{Component: Component, Host: c.node})}
	broadcaster.StartRecordingToSink(sink{e})
	return e
}

// Send puts an Event on the pod or, if that has no name, on the node. kind is Normal or Warning.
func (e *Events) Send(pod Pod, kind, reason, message string) {
	about := &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	if pod.Name == "" {
		// kubectl describe looks for a node's Events by its name in place of its UID.
		about = &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: e.client.node, UID: types.UID(e.client.node)}
		if pod.UID != "" {
			message = "pod " + string(pod.UID) + ": " + message
		}
	}
	e.recorder.Event(about, kind, reason, message)
}

type sink struct{ *Events }

// Create moves an Event to the node if the pod's namespace takes no more, because it is being deleted or has gone.
func (s sink) Create(event *corev1.Event) (*corev1.Event, error) {
	stored, err := s.write(s.client.rest.Post().Body(event), event)
	if pod := event.InvolvedObject; pod.Kind == "Pod" && (apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) || apierrors.IsNotFound(err)) {
		s.Send(Pod{}, event.Type, event.Reason, fmt.Sprintf("pod %s/%s: %s", pod.Namespace, pod.Name, event.Message))
	}
	return stored, err
}

func (s sink) Update(event *corev1.Event) (*corev1.Event, error) {
	return s.write(s.client.rest.Put().Name(event.Name).Body(event), event)
}

func (s sink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	return s.write(s.client.rest.Patch(types.StrategicMergePatchType).Name(event.Name).Body(patch), event)
}

func (s sink) write(request *rest.Request, event *corev1.Event) (*corev1.Event, error) {
	var stored corev1.Event
	return &stored, request.Namespace(event.Namespace).Resource("events").Timeout(requestTimeout).Do(s.ctx).Into(&stored)
}
