package controller

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/internal/kubelet/kubeletns"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/node/wake"
	"github.com/unstick/unstick/internal/sys/deadline"
)

var wakeKubelet = &Action{
	Flag: "wake", Value: "wake", OffByDefault: true, Help: "force a deleted pod's silent FUSE or NFS mount, if the kubelet is blocked in it",
	Label: "wake", done: "Woken", failed: "WakeFailed", withheld: "WouldWake",
}

const reasonHeldBack = "WakeHeldBack"

// waker frees a kubelet that is blocked in a deleted pod's mount whose server answers nothing. Package wake does the
// work: it keeps probing each such file system, which it calls a watch, and then forces it, which ends the calls that
// wait in it with MNT_FORCE. The waker tells it which pods are deleted and what the Policy allows, and sends the Events.
//
// It takes no mount away: on NFS the kubelet only gets further once a release, or the volume's driver, has done that.
type waker struct {
	*Controller
	mounts *wake.Waker
	// news tells run that a pod has been deleted.
	news chan struct{}

	mu sync.Mutex
	// deleted remembers a pod while it has volumes or one of its file systems is watched, even after the API server
	// has dropped it. The Policy still needs its namespace and its annotation.
	deleted map[types.UID]cluster.Pod
	// told holds the pods that have had the Event for a wake that the Policy refused.
	told map[types.UID]bool
}

func newWaker(c *Controller) *waker {
	w := &waker{Controller: c, news: make(chan struct{}, 1), deleted: map[types.UID]cluster.Pod{}, told: map[types.UID]bool{}}
	w.mounts = wake.New(c.eng, wake.Config{
		Root: c.Root, Sysfs: c.Sysfs, Grace: c.DriverGrace, Pause: min(deadline.Probe, c.ProbeTimeout), Kubelets: kubeletns.Kubelets,
		Deleted: func(uid string) bool { return isDeleted(w.pod(types.UID(uid))) }, Permit: w.permit, Report: w.report,
		Successors: func(uid string) []string { return w.listed.Successors(w.pod(types.UID(uid))) },
	})
	return w
}

func isDeleted(pod cluster.Pod) bool { return !pod.DeletedAt.IsZero() || !pod.GoneAt.IsZero() }

// switchedOn reports whether --wake is set. Without it the agent does not even say what it would do, as it does for
// other actions: to find that out it would have to hold the file system open, which keeps a silent one alive.
func (w *waker) switchedOn() bool { return *w.Enabled[wakeKubelet] }

func (w *waker) podChanged(pod cluster.Pod) {
	if w.switchedOn() && isDeleted(w.pod(pod.UID)) {
		select {
		case w.news <- struct{}{}:
		default:
		}
	}
}

// pod returns what is known of a pod, and remembers it if it is deleted.
func (w *waker) pod(uid types.UID) cluster.Pod {
	w.mu.Lock()
	defer w.mu.Unlock()
	if pod := w.listed.Get(uid); isDeleted(pod) {
		w.deleted[uid] = pod
	} else if _, remembered := w.deleted[uid]; pod.Listed || !remembered {
		return pod
	}
	return w.deleted[uid]
}

// run looks for mounts at once when a pod is deleted, since its driver may soon unmount them. The kubelet would
// stay blocked, and no path would lead to the file system any more.
func (w *waker) run(ctx context.Context) {
	defer w.mounts.Wait()
	for w.switchedOn() && ctx.Err() == nil {
		if w.lock.leads() {
			if err := w.mounts.Notice(ctx); err != nil {
				slog.Error("Cannot watch a deleted pod's mounts", "err", err)
			}
		}
		pause := w.Interval
		if w.anyHasVolumes() {
			pause = min(pause, deadline.Probe)
		}
		select {
		case <-ctx.Done():
		case <-w.news:
		case <-time.After(pause):
		}
	}
}

// anyHasVolumes reports whether a deleted pod still has volumes, and forgets the pods that no longer matter.
func (w *waker) anyHasVolumes() (found bool) {
	w.mu.Lock()
	pods := maps.Clone(w.deleted)
	w.mu.Unlock()
	for uid := range pods {
		if survey.HasVolumes(w.podsDir, string(uid)) {
			found = true
		} else if !w.mounts.Concerns(string(uid)) {
			w.mu.Lock()
			delete(w.deleted, uid)
			delete(w.told, uid)
			w.mu.Unlock()
		}
	}
	return found
}

// permit reports whether a file system may be forced. The Policy has to allow it for every pod that uses it, since
// a force hits them all.
func (w *waker) permit(s wake.Subject) bool {
	for _, uid := range s.Pods {
		pod := w.pod(types.UID(uid))
		refusal := w.refusalFor(wakeKubelet, subject{pod: pod, drivers: s.Drivers})
		if refusal == "" {
			continue
		}
		w.mu.Lock()
		news := refusal != notYet && !w.told[pod.UID]
		w.told[pod.UID] = w.told[pod.UID] || news
		w.mu.Unlock()
		if news {
			w.withheld(wakeKubelet, pod, "force "+s.What+", in which the kubelet is blocked", refusal)
		}
		return false
	}
	return w.lock.leads()
}

// report counts an outcome, and sends its pods an Event. Verdict.Fails names the safety condition that prevented a force,
// if one did. Only the first force gets an Event, since NFS needs another for each of the kubelet's calls.
func (w *waker) report(o wake.Outcome) {
	if o.Verdict.Fails != "" {
		w.metrics.WakesHeldBack.WithLabelValues(string(o.Verdict.Fails)).Inc()
	} else {
		w.metrics.Acted(wakeKubelet.Label, o.Err)
	}
	for _, uid := range o.Pods {
		switch pod := w.pod(types.UID(uid)); {
		case o.Verdict.Fails != "":
			w.warn(pod, reasonHeldBack, fmt.Sprintf("%s answers nothing, and is not forced, because %s. %s", o.What, o.Verdict.Reason, o.Verdict.Action))
		case o.Err != nil:
			w.warn(pod, wakeKubelet.failed, fmt.Sprintf("%s: %v. %s", o.What, o.Err, w.advise("The agent tries again. For more", "scan", "")))
		case o.Forces == 1:
			w.send(pod, corev1.EventTypeNormal, wakeKubelet.done,
				"forced "+o.What+", which answered nothing, to end the kubelet's calls in it. "+w.advise("To see what is left", "scan", ""))
		}
	}
}
