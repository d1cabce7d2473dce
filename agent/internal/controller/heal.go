package controller

import (
	"context"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/mount/heal"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

var healPod = &Action{
	Flag: "heal", Value: "heal", OffByDefault: true, Help: "replace a running pod's dead mounts once its driver has mounted the volume again",
	Label: "heal", done: "Healed", failed: "HealFailed", withheld: "WouldHeal",
}

const (
	reasonStaleFiles = "StaleOpenFiles"
	// The table is read at most this often, however much the node mounts.
	healPause = time.Second
	// A daemon may mount well before it answers. It is asked so many times, at most two seconds apart.
	healAttempts = 60
)

// healQueue heals running pods. A volume comes back by being mounted, so it only works after a change in the mount table.
type healQueue struct {
	*Controller
	queue workqueue.TypedRateLimitingInterface[types.UID]

	mu sync.Mutex
	// served is as of the last reading of the table.
	served servedVolumes
	// told has, by pod, the last message that may come again at each attempt.
	told map[types.UID]string
}

func newHealQueue(c *Controller) *healQueue {
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[types.UID](time.Second/4, 2*time.Second)
	return &healQueue{Controller: c, queue: workqueue.NewTypedRateLimitingQueue(retries), told: map[types.UID]string{}}
}

// podChanged is also for a pod whose volume came back before the API server had shown it as running.
func (q *healQueue) podChanged(pod cluster.Pod) {
	if len(q.volumesOf(pod.UID)) > 0 {
		q.queue.Add(pod.UID)
	}
}

func (q *healQueue) volumesOf(uid types.UID) []servedVolume {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.served[uid]
}

func (q *healQueue) addAll() { q.addWhere(func(servedVolume) bool { return true }) }

func (q *healQueue) addWhere(due func(servedVolume) bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for uid, volumes := range q.served {
		if slices.ContainsFunc(volumes, due) {
			q.queue.Forget(uid)
			q.queue.Add(uid)
		}
	}
}

func (q *healQueue) run(ctx context.Context) {
	context.AfterFunc(ctx, q.queue.ShutDown)
	if !*q.Enabled[healPod] {
		return
	}
	var work sync.WaitGroup
	defer work.Wait()
	work.Go(func() { q.followMounts(ctx) })
	for uid, over := q.queue.Get(); !over; uid, over = q.queue.Get() {
		work.Go(func() {
			defer q.queue.Done(uid)
			if q.sync(ctx, uid) && q.queue.NumRequeues(uid) < healAttempts {
				q.queue.AddRateLimited(uid)
			} else {
				q.queue.Forget(uid)
			}
		})
	}
}

func (q *healQueue) followMounts(ctx context.Context) {
	changed := make(chan struct{}, 1)
	signal(changed)
	if err := mounttable.Watch(ctx, func() { signal(changed) }); err != nil {
		slog.Error("Cannot heal", "err", err)
		return
	}
	// A driver may start the new daemon before the old one ends, and that end changes no table.
	tick := time.NewTicker(q.Interval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			q.addWhere(servedVolume.isBehind)
		case <-changed:
			if err := q.readMounts(); err != nil {
				slog.Error("Cannot tell which volumes were mounted again", "err", err)
				signal(changed)
			}
			q.eng.Sleep(ctx, healPause)
		}
	}
}

func (q *healQueue) readMounts() error {
	table, err := q.eng.Mounts.Read()
	if err != nil {
		return err
	}
	q.mu.Lock()
	before := q.served
	q.mu.Unlock()
	now := findServed(table, q.Root, before)
	q.mu.Lock()
	q.served = now
	for uid := range q.told {
		if now[uid] == nil {
			delete(q.told, uid)
		}
	}
	q.mu.Unlock()
	q.addWhere(func(v servedVolume) bool { return !slices.Contains(before[v.pod], v) })
	return nil
}

// sync heals one pod, and reports whether another attempt may get further.
func (q *healQueue) sync(ctx context.Context, uid types.UID) (again bool) {
	pod := q.listed.Get(uid)
	if !pod.Running || pod.Ended() || q.node.Load() == nil || !q.lock.leads() {
		return false
	}
	var volumes []heal.Volume
	refusals := map[string]string{}
	for _, v := range q.volumesOf(uid) {
		refusal := q.refusalFor(healPod, subject{pod: pod, drivers: []string{v.driver, layout.CSIPlugin}})
		refusals[path.Base(path.Dir(v.published))] = refusal
		volumes = append(volumes, heal.Volume{Published: v.published, Staged: v.staged, ReportOnly: refusal != ""})
	}
	if len(volumes) == 0 {
		return false
	}
	result, err := heal.Volumes(ctx, q.eng, heal.Pod{
		Dir: path.Join(q.podsDir, string(uid)), Declared: pod.Mounts,
		Processes: func() ([]int, error) { return podprocs.PIDsOf(string(uid)) },
	}, volumes)
	if ctx.Err() != nil || len(q.volumesOf(uid)) == 0 {
		return false // the agent is stopping, or the pod has gone meanwhile
	}
	q.tell(pod, result, err, refusals)
	return err != nil || result.Waiting
}

func (q *healQueue) tell(pod cluster.Pod, result heal.Result, err error, refusals map[string]string) {
	restart := fmt.Sprintf("kubectl delete pod -n %s %s", pod.Namespace, pod.Name)
	if len(result.Healed) > 0 {
		q.isNews(pod.UID, "")
		q.acted(healPod, pod, "replaced the dead mounts on "+report.NameSome(result.Healed), nil)
	}
	if len(result.Holders) > 0 {
		q.warn(pod, reasonStaleFiles, "what was open in the dead mounts stays dead, in "+report.NameSome(result.Holders)+
			" (PIDs of the node). Unless they open it again by themselves, restart the pod: "+restart)
	}
	var left, withheld string
	if len(result.Left) > 0 {
		left = report.NameSome(result.Left)
	}
	if len(result.Withheld) > 0 {
		withheld = report.NameSome(result.Withheld)
	}
	if !q.isNews(pod.UID, fmt.Sprint(err, left, withheld)) {
		return
	}
	if err != nil {
		q.acted(healPod, pod, "", err)
	}
	if left != "" {
		q.metrics.Acted(healPod.Label, result.Left[0].Reason)
		q.send(pod, corev1.EventTypeWarning, healPod.failed, "the volume is back, and these mounts were left: "+left+". Restart the pod: "+restart)
	}
	if withheld != "" {
		q.withheld(healPod, pod, "replace the dead mounts on "+withheld, refusals[result.Withheld[0].Volume])
	}
}

func (q *healQueue) isNews(uid types.UID, message string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	news := q.told[uid] != message
	q.told[uid] = message
	return news
}
