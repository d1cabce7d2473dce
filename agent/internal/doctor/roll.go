package doctor

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/reconstruct"
)

// roll says who each pod on the node is, also after it has left the API.
type roll struct {
	mu   sync.Mutex
	pods map[types.UID]*entry
	// asking is held during a request, so that an API server that hangs gets only one.
	asking sync.Mutex
}

type entry struct {
	cluster.Pod
	listed bool
	// seen is when a scan first showed its directory.
	seen time.Time
}

// stranger reports whether the watch may only be late with the pod. A static pod need not have a mirror at all.
func (e *entry) stranger(uid types.UID) bool {
	return !e.listed && e.GoneAt.IsZero() && podprocs.IsAPIUID(string(uid))
}

// update returns the list for a diagnosis, or nil if the API server has never answered.
func (r *roll) update(node *reconstruct.Node, watched cluster.Pods, now time.Time) *reconstruct.PodList {
	r.mu.Lock()
	defer r.mu.Unlock()
	pods := map[types.UID]*entry{}
	list := &reconstruct.PodList{At: now, Pods: map[types.UID]reconstruct.ListedPod{}}
	for _, pod := range node.Pods {
		e := r.pods[pod.UID]
		if e == nil {
			e = &entry{seen: time.Now()}
		}
		pods[pod.UID] = e
		known, has := watched[pod.UID]
		if has {
			e.Pod = known
		}
		if !podprocs.IsAPIUID(string(pod.UID)) {
			e.GoneAt = time.Time{} // only its mirror has gone
		}
		switch e.listed = has && known.GoneAt.IsZero(); {
		case e.listed, e.stranger(pod.UID):
			list.Pods[pod.UID] = reconstruct.ListedPod{
				Namespace: e.Namespace, Name: e.Name, DeletedAt: e.DeletedAt, Finished: e.Finished, Pending: e.Pending, Finalizers: e.Finalizers,
			}
		case !e.GoneAt.IsZero() && now.Sub(e.GoneAt) < diagnose.MinAge:
			// Until a diagnosis would call it an orphan, it counts as deleted.
			list.Pods[pod.UID] = reconstruct.ListedPod{Namespace: e.Namespace, Name: e.Name, DeletedAt: e.GoneAt}
		}
	}
	if r.pods = pods; watched == nil {
		return nil
	}
	return list
}

func (r *roll) hasStrangers() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for uid, e := range r.pods {
		if e.stranger(uid) {
			return true
		}
	}
	return false
}

// askAboutStrangers relies on the order of things: a pod is in the API before the kubelet makes its directory.
func (r *roll) askAboutStrangers(ctx context.Context, list func(context.Context) (cluster.Pods, error), learned func()) {
	if !r.asking.TryLock() {
		return
	}
	defer r.asking.Unlock()
	began := time.Now()
	pods, err := list(ctx)
	if err != nil {
		slog.Warn("Cannot tell which pods are gone", "err", err)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for uid, e := range r.pods {
		if _, has := pods[uid]; !has && e.stranger(uid) && e.seen.Before(began) {
			e.GoneAt = began
			learned()
		}
	}
}

func (r *roll) entry(uid types.UID) entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.pods[uid]; e != nil {
		return *e
	}
	return entry{}
}

// name returns an Event about the pod. Without a name, that is one about the node.
func (r *roll) name(uid types.UID) cluster.Event {
	e := r.entry(uid)
	return cluster.Event{UID: uid, Namespace: e.Namespace, Name: e.Name}
}

// anyEnding reports whether a pod that has ended has left something that the kubelet has to take.
func (r *roll) anyEnding(node *reconstruct.Node) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(node.Pods, func(pod reconstruct.Pod) bool {
		e := r.pods[pod.UID]
		return isAsked(pod) || !e.GoneAt.IsZero() || !e.DeletedAt.IsZero() || e.Finished && len(pod.Volumes) > 0
	})
}
