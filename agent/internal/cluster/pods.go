package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// Pod is what the agent keeps of a pod.
type Pod struct {
	Namespace, Name string
	// DeletedAt is its deletion timestamp, or zero.
	DeletedAt time.Time
	// GoneAt is when the watch saw it leave the API, or zero.
	GoneAt   time.Time
	Finished bool
	Pending  bool
	Ignored  bool
	// Finalizers holds their names, with commas between them.
	Finalizers string
	// AtRisk names the emptyDirs in which a container can make a mount that reaches the host.
	AtRisk []string
	// Running counts its containers that run. A change is a good time to look at the node.
	Running int
}

// Ended reports whether the pod is deleted, finished or gone.
func (p Pod) Ended() bool { return p.Finished || !p.DeletedAt.IsZero() || !p.GoneAt.IsZero() }

// Pods holds them by the name of their directory, which for a static pod is not its mirror's UID.
type Pods map[types.UID]Pod

func summarize(object *corev1.Pod) (types.UID, Pod) {
	uid, pod := object.UID, Pod{
		Namespace: object.Namespace, Name: object.Name, Ignored: object.Annotations[IgnoreAnnotation] == "true",
		Finished: object.Status.Phase == corev1.PodSucceeded || object.Status.Phase == corev1.PodFailed,
		Pending:  object.Status.Phase == corev1.PodPending, Finalizers: strings.Join(object.Finalizers, ", "),
	}
	if hash, static := object.Annotations[corev1.MirrorPodAnnotationKey]; static {
		// Deleting a mirror does not delete the pod, and its phase may be that of an earlier pod with this UID.
		uid, pod.Finished = types.UID(hash), false
	} else if object.DeletionTimestamp != nil {
		pod.DeletedAt = object.DeletionTimestamp.Time
	}
	for _, status := range slices.Concat(object.Status.InitContainerStatuses, object.Status.ContainerStatuses) {
		if status.State.Running != nil {
			pod.Running++
		}
	}
	var mounts []corev1.VolumeMount
	for _, c := range slices.Concat(object.Spec.InitContainers, object.Spec.Containers) {
		mounts = append(mounts, c.VolumeMounts...)
	}
	for _, c := range object.Spec.EphemeralContainers {
		mounts = append(mounts, c.VolumeMounts...)
	}
	for _, volume := range object.Spec.Volumes {
		if volume.EmptyDir != nil && slices.ContainsFunc(mounts, func(m corev1.VolumeMount) bool {
			return m.Name == volume.Name && m.MountPropagation != nil && *m.MountPropagation == corev1.MountPropagationBidirectional
		}) {
			pod.AtRisk = append(pod.AtRisk, volume.Name)
		}
	}
	return uid, pod
}

func (c *Client) onThisNode() fields.Selector {
	return fields.OneTermEqualSelector("spec.nodeName", c.node)
}

// ListPods asks for the node's pods as they are now, and not as any cache has them.
func (c *Client) ListPods(ctx context.Context) (Pods, error) {
	var list corev1.PodList
	err := c.rest.Get().Resource("pods").Param("fieldSelector", c.onThisNode().String()).Timeout(requestTimeout).Do(ctx).Into(&list)
	if err != nil {
		return nil, fmt.Errorf("list the pods of node %s: %w", c.node, err)
	}
	pods := Pods{}
	for i := range list.Items {
		uid, pod := summarize(&list.Items[i])
		pods[uid] = pod
	}
	return pods, nil
}

// Watch follows the node's pods. It is a reflector's store, and so never keeps a whole pod.
type Watch struct {
	// Synced is closed once the API server has answered.
	Synced <-chan struct{}

	markSynced func()
	changed    func(ending bool)

	mu   sync.Mutex
	pods Pods
}

// WatchPods calls changed, which must not block, after each change to what Pods returns.
// ending says that a pod is deleted, finished or gone.
func (c *Client) WatchPods(ctx context.Context, changed func(ending bool)) *Watch {
	synced := make(chan struct{})
	w := &Watch{Synced: synced, markSynced: sync.OnceFunc(func() { close(synced) }), changed: changed}
	source := cache.NewListWatchFromClient(c.rest, "pods", corev1.NamespaceAll, c.onThisNode())
	go cache.NewNamedReflector("pods", source, &corev1.Pod{}, store{w}, 0).RunWithContext(ctx)
	return w
}

// Pods returns nil until the API server has answered once. While that is away, it returns what it last said.
func (w *Watch) Pods() Pods {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.pods)
}

// Forget drops the pods that had gone before a scan began, and of which it found nothing. Until then their names and
// their wish to be ignored still count.
func (w *Watch) Forget(began time.Time, found func(types.UID) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.pods, func(uid types.UID, pod Pod) bool {
		return !pod.GoneAt.IsZero() && pod.GoneAt.Before(began) && !found(uid)
	})
}

// store has the methods, and so the untyped arguments, that a reflector calls.
type store struct{ *Watch }

func (s store) Add(object any) error { return s.Update(object) }
func (s store) Resync() error        { return nil }

func (s store) Update(object any) error {
	uid, pod := summarize(object.(*corev1.Pod))
	s.mu.Lock()
	defer s.mu.Unlock()
	if !reflect.DeepEqual(s.pods[uid], pod) {
		s.pods[uid] = pod
		s.changed(pod.Ended())
	}
	return nil
}

func (s store) Delete(object any) error {
	uid, pod := summarize(object.(*corev1.Pod))
	pod.GoneAt = time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pods[uid] = pod
	s.changed(true)
	return nil
}

func (s store) Replace(objects []any, _ string) error {
	pods := Pods{}
	for _, object := range objects {
		uid, pod := summarize(object.(*corev1.Pod))
		pods[uid] = pod
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for uid, pod := range s.pods {
		if _, has := pods[uid]; !has {
			pod.GoneAt = cmp.Or(pod.GoneAt, time.Now())
			pods[uid] = pod
		}
	}
	s.pods = pods
	s.markSynced()
	s.changed(true)
	return nil
}
