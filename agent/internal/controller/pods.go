package controller

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/reconstruct"
)

const (
	// The kubelet has so long to tear a pod down before the agent looks at it: once its containers have ended, and while they run.
	settleStopped, settleRunning = 2 * time.Second, 10 * time.Second
	// A diagnosis is patient for minutes, but whoever waits for the pod is not.
	lateAfter = 30 * time.Second
)

// podQueue frees the pods that have ended. Each has a goroutine of its own, since hung volumes would use up any pool.
type podQueue struct {
	*Controller
	queue workqueue.TypedRateLimitingInterface[types.UID]
	// looks and prunes say how often each starts.
	looks, prunes *rate.Limiter

	mu     sync.Mutex
	states map[types.UID]*podState
}

// podState is what the agent remembers of a pod that is ending. A restart loses it.
type podState struct {
	// These are under the queue's lock. watched says that the pod will be looked at again.
	watched, acting bool
	actedAt         time.Time
	grace           grace

	// The rest belongs to the pod's goroutine. told has the time of each Event that is not sent at every look.
	lateSince time.Time
	told      map[string]time.Time
}

func newPodQueue(c *Controller) *podQueue {
	// The pause between two looks at one pod doubles up to the kubelet's own longest.
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[types.UID](time.Second/2, 2*min(c.Interval, time.Minute))
	return &podQueue{
		Controller: c, queue: workqueue.NewTypedRateLimitingQueue(retries), states: map[types.UID]*podState{},
		looks: rate.NewLimiter(10, 50), prunes: rate.NewLimiter(1, 5),
	}
}

func (q *podQueue) podChanged(pod cluster.Pod) {
	if pod.Ended() && pod.Running {
		q.addAfter(pod.UID, settleRunning)
	} else if pod.Ended() {
		q.addAfter(pod.UID, settleStopped)
	}
}

// addAfter queues a pod after a pause, and resets its back-off, since something about the pod has changed.
func (q *podQueue) addAfter(uid types.UID, pause time.Duration) {
	q.queue.Forget(uid)
	q.queue.AddAfter(uid, pause)
}

func (q *podQueue) addAll() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for uid := range q.states {
		q.queue.Add(uid)
	}
}

func (q *podQueue) withState(uid types.UID, visit func(*podState)) *podState {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.states[uid] == nil {
		q.states[uid] = &podState{told: map[string]time.Time{}}
	}
	visit(q.states[uid])
	return q.states[uid]
}

// scanned takes what a scan of the whole node has found of a pod, and queues it if nothing else has.
func (q *podQueue) scanned(f podFacts) {
	if f.ending() && (len(f.found.Volumes)+len(f.found.Obstacles) > 0 || !f.listed.GoneAt.IsZero()) {
		q.withState(f.found.UID, func(state *podState) {
			if state.grace = state.grace.after(f, time.Now(), isOutOfReach); !state.watched {
				state.watched = true
				q.queue.Add(f.found.UID)
			}
		})
	}
}

// changedSince returns the pods of which a scan that began then may show what is no longer there. It forgets those that are done.
func (q *podQueue) changedSince(began time.Time) map[types.UID]bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	changed := map[types.UID]bool{}
	maps.DeleteFunc(q.states, func(uid types.UID, state *podState) bool {
		changed[uid] = state.acting || state.actedAt.After(began)
		return !changed[uid] && !state.watched
	})
	return changed
}

func isOutOfReach(path string) bool {
	bare, err := new(mountutil.Mounter).IsLikelyNotMountPoint(path)
	return err == nil && bare
}

func (q *podQueue) run(ctx context.Context) {
	context.AfterFunc(ctx, q.queue.ShutDown)
	var work sync.WaitGroup
	defer work.Wait()
	for uid, over := q.queue.Get(); !over; uid, over = q.queue.Get() {
		work.Go(func() {
			defer q.queue.Done(uid)
			again, err := q.sync(ctx, uid)
			if err != nil && ctx.Err() == nil {
				slog.Error("Cannot look at a pod", "uid", uid, "err", err)
			}
			if q.withState(uid, func(state *podState) { state.watched = again }); again {
				q.queue.AddRateLimited(uid)
			} else {
				q.withState(uid, func(state *podState) { state.grace, state.lateSince = nil, time.Time{} })
				q.queue.Forget(uid)
			}
		})
	}
}

// sync looks at one pod, does what is due, and reports whether the pod is still ending.
func (q *podQueue) sync(ctx context.Context, uid types.UID) (again bool, err error) {
	suspect := false
	state := q.withState(uid, func(state *podState) { suspect, state.watched = state.watched, true })
	// Most pods end here, since the kubelet has finished with them.
	if !suspect && !survey.HasVolumes(q.podsDir, string(uid)) && len(q.loops.lost()[uid]) == 0 {
		return false, nil
	}
	if err := q.looks.Wait(ctx); err != nil {
		return true, err
	}
	began := time.Now()
	node, f, err := q.look(ctx, uid)
	if err != nil {
		return true, err
	}
	q.holds.scanned(f)
	q.withState(uid, func(state *podState) {
		state.grace = state.grace.after(f, time.Now(), isOutOfReach)
		f.givenUp = state.grace.expired(began.Add(-q.DriverGrace))
		for _, since := range state.grace {
			q.lookAt(uid, since.Add(q.DriverGrace))
		}
	})
	if !f.listed.GoneAt.IsZero() && f.found.Path != "" {
		q.lookAt(uid, f.listed.GoneAt.Add(q.MinAge))
	}
	if !q.lock.leads() {
		return false, nil
	}
	freed := q.free(ctx, state, node, f)
	if _, problem := f.diagnosis.Next[uid]; problem && f.due() && !freed && state.isNews("problem") {
		q.scanner.wake() // only a scan of the whole node can name a cause that pods share
	}
	if state.isOverdue(f, began) && !freed && state.isNews(reasonLate) {
		q.warn(f.listed, reasonLate, q.explainDelay(f))
	}
	q.lookAt(uid, state.lateSince.Add(lateAfter))
	leftover := len(f.found.Volumes)+len(f.found.Obstacles) > 0 || f.found.Path != "" && !f.listed.GoneAt.IsZero()
	return f.ending() && leftover || len(q.loops.lost()[uid]) > 0 && !f.running(), nil
}

// lookAt has the pod looked at when a period ends, however long its pauses have grown.
func (q *podQueue) lookAt(uid types.UID, when time.Time) {
	if pause := time.Until(when); pause > 0 {
		q.queue.AddAfter(uid, pause)
	}
}

// isOverdue reports whether each look for lateAfter has found the pod late.
func (s *podState) isOverdue(f podFacts, now time.Time) bool {
	if !f.late() {
		s.lateSince = time.Time{}
		return false
	}
	s.lateSince = cmp.Or(s.lateSince, now)
	return now.Sub(s.lateSince) >= lateAfter
}

func (s *podState) isNews(key string) bool {
	news := time.Since(s.told[key]) >= repeatAfter
	if news {
		s.told[key] = time.Now()
	}
	return news
}

// look gives facts with an empty found for a pod that is not on the node.
func (q *podQueue) look(ctx context.Context, uid types.UID) (node *reconstruct.Node, f podFacts, err error) {
	f.listed = q.listed.Get(uid)
	timeout := reconstruct.WithProbeTimeout(q.ProbeTimeout)
	node, err = reconstruct.Scan(ctx, q.Root, timeout, reconstruct.OnePod(uid))
	// Whose a loop device is that has lost its path only follows from what all the other pods lack.
	if err == nil && slices.ContainsFunc(podIn(node, uid).Volumes, isBrokenBlock) {
		node, err = reconstruct.Scan(ctx, q.Root, timeout)
	}
	if err != nil {
		return nil, f, err
	}
	f.found, f.diagnosis = podIn(node, uid), node.Diagnose(listOf(f.listed))
	f.orphan = f.found.Path != "" && !f.listed.GoneAt.IsZero() && time.Since(f.listed.GoneAt) >= q.MinAge
	f.mayPrune = q.refusalFor(prune, subject{pod: f.listed, drivers: driversAt(f.found, f.found.Path)}) == ""
	return node, f, nil
}

func podIn(node *reconstruct.Node, uid types.UID) reconstruct.Pod {
	if i := slices.IndexFunc(node.Pods, func(pod reconstruct.Pod) bool { return pod.UID == uid }); i >= 0 {
		return node.Pods[i]
	}
	return reconstruct.Pod{UID: uid}
}

// listOf returns a list of these pods alone, in which one that is gone counts as deleted.
func listOf(pods ...cluster.Pod) *reconstruct.PodList {
	list := &reconstruct.PodList{At: time.Now(), Pods: map[types.UID]reconstruct.ListedPod{}}
	for _, pod := range pods {
		if !pod.GoneAt.IsZero() {
			pod.ListedPod = reconstruct.ListedPod{Namespace: pod.Namespace, Name: pod.Name, DeletedAt: pod.GoneAt}
		}
		list.Pods[pod.UID] = pod.ListedPod
	}
	return list
}
