package cluster

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/unstick/unstick/internal/mount/heal"
	"github.com/unstick/unstick/reconstruct"
)

// Pod is what the agent keeps of a pod.
type Pod struct {
	// UID is the name of its directory, which for a static pod is not its mirror's UID.
	UID types.UID
	reconstruct.ListedPod
	// Listed says that the API server has the pod, and GoneAt when it was first known not to.
	Listed bool
	GoneAt time.Time
	// Running says that the kubelet last reported a container that runs.
	Running, Static, Ignored bool
	// AtRisk names the emptyDirs in which a container can make a mount that reaches the host.
	AtRisk []string
	// Claims names its PersistentVolumeClaims.
	Claims []string
	// Mounts holds each container's, if the pod may have a CSI volume.
	Mounts map[string][]heal.Declared
}

// Ended reports whether the pod is deleted, finished or gone.
func (p Pod) Ended() bool { return p.Finished || !p.DeletedAt.IsZero() || !p.GoneAt.IsZero() }

func summarize(object *corev1.Pod) Pod {
	pod := Pod{UID: object.UID, Listed: true, Ignored: Ignores(object.Annotations), ListedPod: reconstruct.ListedPod{
		Namespace: object.Namespace, Name: object.Name, Finalizers: strings.Join(object.Finalizers, ", "),
		Finished: object.Status.Phase == corev1.PodSucceeded || object.Status.Phase == corev1.PodFailed, Pending: object.Status.Phase == corev1.PodPending,
	}}
	if hash, static := object.Annotations[corev1.MirrorPodAnnotationKey]; static {
		// Deleting a mirror does not delete the pod, and its phase may be that of an earlier pod with this UID.
		pod.UID, pod.Static, pod.Finished = types.UID(hash), true, false
	} else if object.DeletionTimestamp != nil {
		pod.DeletedAt = object.DeletionTimestamp.Time
	}
	pod.Running = slices.ContainsFunc(slices.Concat(object.Status.InitContainerStatuses, object.Status.ContainerStatuses),
		func(status corev1.ContainerStatus) bool { return status.State.Running != nil })
	pod.Mounts = declaredMounts(&object.Spec)
	var mounts []corev1.VolumeMount
	for _, c := range slices.Concat(object.Spec.InitContainers, object.Spec.Containers) {
		mounts = append(mounts, c.VolumeMounts...)
	}
	for _, c := range object.Spec.EphemeralContainers {
		mounts = append(mounts, c.VolumeMounts...)
	}
	for _, volume := range object.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			pod.Claims = append(pod.Claims, claim.ClaimName)
		}
		if volume.EmptyDir != nil && slices.ContainsFunc(mounts, func(m corev1.VolumeMount) bool {
			return m.Name == volume.Name && m.MountPropagation != nil && *m.MountPropagation == corev1.MountPropagationBidirectional
		}) {
			pod.AtRisk = append(pod.AtRisk, volume.Name)
		}
	}
	return pod
}

func (c *Client) onThisNode() fields.Selector {
	return fields.OneTermEqualSelector("spec.nodeName", c.node)
}

// ListPods asks for the UIDs of the node's pods as they are now, and not as any cache has them.
func (c *Client) ListPods(ctx context.Context) (uids []types.UID, err error) {
	var list corev1.PodList
	err = c.rest.Get().Resource("pods").Param("fieldSelector", c.onThisNode().String()).Timeout(requestTimeout).Do(ctx).Into(&list)
	if err != nil {
		return nil, fmt.Errorf("list the pods of node %s: %w", c.node, err)
	}
	for i := range list.Items {
		uids = append(uids, summarize(&list.Items[i]).UID)
	}
	return uids, nil
}

// Pods is an informer of the node's pods. It remembers a pod that has left the API until Forget, since the pod's name and
// annotation count for as long as its directory is there.
type Pods struct {
	cache.Controller
	changed func(Pod)

	mu    sync.Mutex
	byUID map[types.UID]Pod
}

// cached is what the informer stores in place of a whole pod.
type cached struct {
	metav1.ObjectMeta
	pod Pod
}

// Pods returns an informer that has yet to be run. It calls changed, which must not block, after each change to a Pod.
func (c *Client) Pods(changed func(Pod)) *Pods {
	p := &Pods{changed: changed, byUID: map[types.UID]Pod{}}
	_, p.Controller = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(c.rest, "pods", corev1.NamespaceAll, c.onThisNode()),
		ObjectType:    &corev1.Pod{},
		Transform: func(object any) (any, error) {
			if pod, whole := object.(*corev1.Pod); whole {
				return &cached{metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion}, summarize(pod)}, nil
			}
			return object, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(object any) { p.put(object.(*cached).pod) },
			UpdateFunc: func(old, object any) {
				// After a gap in the watch, a successor of the same name comes as an update.
				if old.(*cached).pod.UID != object.(*cached).pod.UID {
					p.unlist(old)
				}
				p.put(object.(*cached).pod)
			},
			DeleteFunc: p.unlist,
		},
	})
	return p
}

func (p *Pods) unlist(object any) {
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	pod := object.(*cached).pod
	if pod.Listed, pod.Running = false, false; !pod.Static {
		pod.GoneAt = time.Now()
	}
	p.put(pod)
}

func (p *Pods) put(pod Pod) {
	p.mu.Lock()
	old := p.byUID[pod.UID]
	p.byUID[pod.UID] = pod
	p.mu.Unlock()
	if !reflect.DeepEqual(old, pod) {
		p.changed(pod)
	}
}

// Get returns a Pod with only its UID if the API server has not shown it.
func (p *Pods) Get(uid types.UID) Pod {
	p.mu.Lock()
	defer p.mu.Unlock()
	pod := p.byUID[uid]
	pod.UID = uid
	return pod
}

// Successors returns the UIDs of the pending pods that share a claim with the pod, and have not ended.
func (p *Pods) Successors(pod Pod) (uids []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	isShared := func(claim string) bool { return slices.Contains(pod.Claims, claim) }
	for uid, other := range p.byUID {
		if other.Pending && !other.Ended() && other.Namespace == pod.Namespace && slices.ContainsFunc(other.Claims, isShared) {
			uids = append(uids, string(uid))
		}
	}
	return uids
}

// MarkGone records that a pod is gone from the API server. Call it for one that has a directory, and that a later list lacked.
func (p *Pods) MarkGone(uid types.UID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pod := p.byUID[uid]; !pod.Listed {
		pod.GoneAt = time.Now()
		p.byUID[uid] = pod
	}
}

// Forget drops the pods that had gone before a scan began, and that it did not find.
func (p *Pods) Forget(began time.Time, found map[types.UID]bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.byUID, func(uid types.UID, pod Pod) bool { return !pod.Listed && pod.GoneAt.Before(began) && !found[uid] })
}
