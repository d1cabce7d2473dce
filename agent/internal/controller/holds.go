package controller

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/internal/kubelet/deletionhold"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct"
)

// holdQueue holds the volumes that are at risk, and notices when the kubelet asks for one.
// It asks no mount anything and no server, so it keeps working whatever else hangs.
type holdQueue struct {
	*Controller
	queue         workqueue.TypedRateLimitingInterface[deletionhold.Volume]
	watcher       *fsnotify.Watcher
	mountsChanged chan struct{}

	mu      sync.Mutex
	volumes map[deletionhold.Volume]*volumeState
	// mounted holds the volumes that had a foreign mount at the last reading of the mount table.
	mounted map[deletionhold.Volume]bool
}

// volumeState is a volume's hold state in memory. A restart loses it.
type volumeState struct {
	volumeFacts
	// withheld and failed say that the Event has been sent.
	withheld, failed bool
}

// dropPatience is the number of looks, two seconds' worth, after which half a hold counts as what a crash has left.
const dropPatience = 100

func newHoldQueue(c *Controller) (*holdQueue, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("use inotify (see the sysctl fs.inotify.max_user_instances): %w", err)
	}
	// A volume that does not exist yet is looked for this often. No container starts as fast.
	retries := workqueue.NewTypedItemFastSlowRateLimiter[deletionhold.Volume](20*time.Millisecond, time.Second, 250)
	return &holdQueue{
		Controller: c, queue: workqueue.NewTypedRateLimitingQueue(retries), watcher: watcher,
		mountsChanged: make(chan struct{}, 1), volumes: map[deletionhold.Volume]*volumeState{},
	}, nil
}

func (h *holdQueue) podChanged(pod cluster.Pod) {
	for _, name := range pod.AtRisk {
		h.queue.Add(deletionhold.Volume{Pod: string(pod.UID), Name: name})
	}
	h.each(func(v deletionhold.Volume, _ *volumeState) bool { return v.Pod == string(pod.UID) })
}

// scanned queues the holds that a scan has found, since an earlier agent may have left them.
func (h *holdQueue) scanned(f podFacts) {
	if slices.ContainsFunc(f.found.Obstacles, func(o reconstruct.Obstacle) bool { return o.DataAtRisk }) {
		signal(h.mountsChanged) // a mount that was moved there can pass unnoticed among other changes
	}
	for _, found := range f.found.Holds {
		v := deletionhold.Volume{Pod: string(f.found.UID), Name: found.Volume}
		if h.queue.Add(v); found.Asked && f.running() && !f.listed.Ended() {
			h.each(func(other deletionhold.Volume, state *volumeState) bool {
				state.revived = state.revived || other == v
				return other == v
			})
		}
	}
}

func (h *holdQueue) addAll() { h.each(func(deletionhold.Volume, *volumeState) bool { return true }) }

// each queues the known volumes for which visit says so.
func (h *holdQueue) each(visit func(deletionhold.Volume, *volumeState) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for v, state := range h.volumes {
		if visit(v, state) {
			h.queue.Add(v)
		}
	}
}

func (h *holdQueue) watchMounts(ctx context.Context) error {
	changed := func() { signal(h.mountsChanged) }
	if err := mounttable.Watch(ctx, changed); err != nil {
		return err
	}
	go func() {
		for filter := survey.NewForeignMountFilter(h.podsDir); ctx.Err() == nil; <-h.mountsChanged {
			began := time.Now()
			if h.loops.note(); filter.Matters() {
				if err := h.withPods(h.readMounts); err != nil {
					slog.Error("Cannot tell which volumes have mounts", "err", err)
					filter = survey.NewForeignMountFilter(h.podsDir)
					time.AfterFunc(time.Second, changed)
				}
			}
			// A node that mounts all the time gets no more than half a core's attention.
			time.Sleep(min(time.Since(began), time.Second))
		}
	}()
	return nil
}

func signal(pending chan<- struct{}) {
	select {
	case pending <- struct{}{}:
	default:
	}
}

func (h *holdQueue) withPods(work func(deletionhold.Pods) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	pods, err := deletionhold.Open(h.podsDir)
	if err != nil {
		return err
	}
	defer pods.Close()
	return work(pods)
}

// readMounts queues each volume that has gained its first foreign mount, or lost its last.
func (h *holdQueue) readMounts(pods deletionhold.Pods) error {
	now, err := survey.VolumesWithForeignMounts(h.eng, pods)
	if err != nil {
		return err
	}
	for _, volumes := range []map[deletionhold.Volume]bool{h.mounted, now} {
		for v := range volumes {
			if h.mounted[v] != now[v] {
				h.queue.Add(v)
			}
		}
	}
	h.mounted = now
	return nil
}

func (h *holdQueue) run(ctx context.Context) {
	context.AfterFunc(ctx, h.queue.ShutDown)
	go h.followInotify()
	for v, over := h.queue.Get(); !over; v, over = h.queue.Get() {
		again := true
		if err := h.withPods(func(pods deletionhold.Pods) error { again = h.sync(pods, v); return nil }); err != nil {
			slog.Error("Cannot look after a hold", "err", err)
		}
		if again {
			h.queue.AddRateLimited(v)
		} else {
			h.queue.Forget(v)
		}
		h.queue.Done(v)
	}
}

func (h *holdQueue) followInotify() {
	for {
		select {
		case event := <-h.watcher.Events:
			// It is about UID/volume-subpaths/VOLUME/ENTRY, or about UID/volumes/PLUGIN/VOLUME.
			rel := strings.TrimPrefix(event.Name, h.podsDir+"/")
			h.each(func(v deletionhold.Volume, state *volumeState) bool {
				ownDir := strings.HasPrefix(rel, v.Pod+"/volumes/") && path.Base(rel) == v.Name
				if ownDir && event.Has(fsnotify.Remove) {
					state.over, state.held = false, false // it may be made anew before the next look
				}
				return ownDir || path.Dir(rel) == v.Dir()
			})
		case err := <-h.watcher.Errors:
			slog.Warn("Lost some events of inotify", "err", err)
			h.addAll()
		}
	}
}

// sync brings one volume's hold to where it should be, and reports whether to look again without being told.
func (h *holdQueue) sync(pods deletionhold.Pods, v deletionhold.Volume) (again bool) {
	state, pod := h.volumes[v], h.listed.Get(types.UID(v.Pod))
	if state == nil {
		state = &volumeState{}
		h.volumes[v] = state
	}
	disk, wasAsked := pods.Look(v), state.asked
	// Somebody else removes a hold when they release the pod, and so does an older agent that stops.
	state.over = disk.VolumeDir != "" && (state.over || disk.Asked || state.held && !disk.Held && pod.Ended())
	state.exists, state.held, state.asked = disk.VolumeDir != "", disk.Held, disk.Asked
	state.mounted, state.declared = h.mounted[v], slices.Contains(pod.AtRisk, v.Name) && !pod.Finished
	state.dropping = disk.Halfway && h.queue.NumRequeues(v) < dropPatience
	state.refusal = h.refusalFor(hold, subject{pod: pod})

	err := h.act(pods, v, state, pod)
	if state.held {
		err = errors.Join(err, h.watch(pods, v, disk))
	}
	if err != nil && !state.failed {
		h.acted(hold, pod, "", fmt.Errorf("%s: %w", nameVolume(v.Name, ""), err))
	}
	if state.failed = err != nil; state.held && state.asked && !wasAsked {
		h.pods.addAfter(pod.UID, 0)
	}
	if !state.held && !state.declared && !state.mounted {
		delete(h.volumes, v)
	}
	h.count(v, pod, state.held)
	return state.failed || state.declared && (state.dropping || !state.exists && !pod.Ended())
}

func (h *holdQueue) act(pods deletionhold.Pods, v deletionhold.Volume, state *volumeState, pod cluster.Pod) error {
	if step := nextHoldStep(state.volumeFacts); step == dropHold || step == placeHold && state.mounted {
		// Only a table from after the look at the disk has the last mounts of a volume that the kubelet has asked for,
		// and lacks those of one that was released.
		if err := h.readMounts(pods); err != nil {
			return err
		}
		state.mounted = h.mounted[v]
	}
	switch step := nextHoldStep(state.volumeFacts); {
	case !h.lock.leads():
	case step == dropHold:
		if err := pods.Drop(v, h.mounted); err != nil {
			return err
		}
		state.held = false
		slog.Info("Dropped a hold", "uid", v.Pod, "volume", v.Name)
	case step == placeHold:
		if err := pods.Place(v); err != nil {
			return err
		}
		if !state.held {
			h.acted(hold, pod, nameVolume(v.Name, "")+" is held, "+whyHold, nil)
		}
		state.held, state.asked, state.revived = true, false, false
	case step == withholdHold && !state.withheld && h.node.Load() != nil:
		state.withheld = true
		h.withheld(hold, pod, "hold "+nameVolume(v.Name, "")+", "+whyHold, state.refusal)
	}
	return nil
}

const whyHold = "so that the kubelet deletes nothing through a mount in it"

func (h *holdQueue) watch(pods deletionhold.Pods, v deletionhold.Volume, disk deletionhold.State) error {
	err := h.watcher.Add(dirfd.Join(h.podsDir, v.Dir()))
	if disk.VolumeDir != "" {
		err = errors.Join(err, h.watcher.Add(dirfd.Join(h.podsDir, path.Dir(disk.VolumeDir))))
	}
	// Only a look after the watch has begun misses nothing.
	if pods.Look(v) != disk {
		h.queue.Add(v)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("watch the hold (see the sysctl fs.inotify.max_user_watches): %w", err)
	}
	return nil
}

func (h *holdQueue) count(v deletionhold.Volume, pod cluster.Pod, held bool) {
	uid, name := report.Quote(v.Pod), report.Quote(v.Name)
	if h.metrics.HeldVolumes.DeletePartialMatch(prometheus.Labels{"pod_uid": uid, "volume": name}) > 0 {
		h.metrics.Holds.Dec()
	}
	if held && h.lock.leads() {
		h.metrics.HeldVolumes.WithLabelValues(pod.Namespace, pod.Name, uid, name).Set(1)
		h.metrics.Holds.Inc()
	}
}

// dropAll drops each hold that has no mount behind it. For good, it also hands each of the others over to the kernel.
func (h *holdQueue) dropAll(forGood bool) {
	err := h.withPods(func(pods deletionhold.Pods) error {
		if err := h.readMounts(pods); err != nil {
			return err
		}
		var failures []error
		for v := range h.volumes {
			if !h.mounted[v] {
				failures = append(failures, pods.Drop(v, nil))
			} else if forGood {
				failures = append(failures, pods.HandOver(h.eng.Mounts, v))
			}
		}
		return errors.Join(failures...)
	})
	if err != nil {
		slog.Error("Some holds stay; run unstick release for each such pod once it has ended", "err", err)
	}
}
