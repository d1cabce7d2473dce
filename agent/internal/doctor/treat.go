package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/agent/internal/monitor"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

// The pause between two attempts at one pod doubles up to the kubelet's own longest.
const longestPause = 2 * time.Minute

// treatment is the work on one pod.
type treatment struct {
	busy atomic.Bool
	// ended is only read while it is not busy.
	ended time.Time
	pause time.Duration
	next  time.Time
	// givenUp holds the persistent volumes that the last release was free to take.
	givenUp []string
}

// hurryFor ends the pause when a grace period has ended, since the earlier attempts had to leave that volume.
func (t *treatment) hurryFor(givenUp []string) {
	if t != nil && !slices.Equal(t.givenUp, givenUp) {
		t.givenUp, t.pause, t.next = givenUp, 0, time.Now()
	}
}

// outdates reports whether a scan that began then may show what is no longer there. It is false for a nil treatment.
func (t *treatment) outdates(scanned time.Time) bool {
	return t != nil && (t.busy.Load() || t.ended.After(scanned))
}

func (d *Doctor) ignores(uid types.UID) bool { return d.NodeIgnored() || d.roll.entry(uid).Ignored }

func (d *Doctor) treat(ctx context.Context, node *reconstruct.Node, list *reconstruct.PodList, diagnosis reconstruct.Diagnosis, scanned time.Time) {
	maps.DeleteFunc(d.treatments, func(uid types.UID, t *treatment) bool {
		return !t.outdates(scanned) && (d.roll.entry(uid).seen.IsZero() || time.Since(t.next) > longestPause+d.Interval)
	})
	d.grace = d.grace.after(slices.DeleteFunc(slices.Clone(node.Pods), func(pod reconstruct.Pod) bool { return !d.isDue(pod) }), scanned)
	for _, pod := range node.Pods {
		e, givenUp := d.roll.entry(pod.UID), d.grace.expired(pod, d.DriverGrace, scanned)
		release := needsRelease(pod, d.isDue(pod), diagnosis.Next[pod.UID], diagnosis.Findings)
		// A prune takes no persistent volume's mount, so those that are given up are released before it.
		prune := !e.GoneAt.IsZero() && time.Since(e.GoneAt) >= d.MinAge && len(pod.Processes) == 0 && !isAsked(pod) && (!release || len(givenUp) == 0)
		switch {
		case d.ignores(pod.UID) && !isAsked(pod), d.treatments[pod.UID].outdates(scanned):
		case prune:
			d.start(ctx, monitor.Prune, pod, func() (*reconstruct.Plan, error) { return d.planPrune(ctx, pod.UID) })
		case release:
			d.treatments[pod.UID].hurryFor(givenUp)
			d.start(ctx, monitor.Release, pod, func() (*reconstruct.Plan, error) {
				plan, err := node.PlanRelease([]types.UID{pod.UID}, reconstruct.WithPodList(list))
				if err == nil {
					plan.Spared = append(plan.Spared, leaveToDrivers(plan, givenUp)...)
				}
				return plan, err
			})
		}
	}
}

// isDue reports whether the pod has ended, so that the kubelet is to tear down its volumes.
func (d *Doctor) isDue(pod reconstruct.Pod) bool {
	e := d.roll.entry(pod.UID)
	return len(pod.Processes) == 0 && (isAsked(pod) || e.Finished || !e.DeletedAt.IsZero() || !e.GoneAt.IsZero())
}

// planPrune trusts neither the watch nor an earlier scan.
func (d *Doctor) planPrune(ctx context.Context, uid types.UID) (*reconstruct.Plan, error) {
	listedAt := time.Now()
	pods, err := d.ListPods(ctx)
	if err != nil {
		return nil, err
	}
	node, err := reconstruct.Scan(ctx, d.Root, reconstruct.WithProbeTimeout(d.ProbeTimeout), reconstruct.WithPodLogs(d.PodLogs))
	if err != nil {
		return nil, err
	}
	only := []types.UID{uid}
	// A pod that has logs, and that the API server never showed, may be static with a UUID in its manifest.
	if d.roll.entry(uid).Name == "" && slices.ContainsFunc(node.Pods, func(pod reconstruct.Pod) bool { return pod.UID == uid && pod.Name != "" }) {
		only = []types.UID{}
	}
	plan, err := node.PlanPrune(reconstruct.Prune{Listed: slices.Collect(maps.Keys(pods)), ListedAt: listedAt, MinAge: d.MinAge, Only: only})
	if err == nil {
		plan.Kept = append(plan.Kept, leaveToDrivers(plan, nil)...)
	}
	return plan, err
}

// start works on a pod in the background, unless the last attempt was too recent.
func (d *Doctor) start(ctx context.Context, action monitor.Action, pod reconstruct.Pod, plan func() (*reconstruct.Plan, error)) {
	t := d.treatments[pod.UID]
	if t == nil {
		t = &treatment{}
		d.treatments[pod.UID] = t
	}
	if time.Now().Before(t.next) {
		return
	}
	t.busy.Store(true)
	t.pause = min(max(2*t.pause, soonest/2), longestPause)
	t.next = time.Now().Add(t.pause)
	event := d.roll.name(pod.UID)
	d.work.Go(func() {
		defer func() {
			t.ended = time.Now()
			t.busy.Store(false)
		}()
		if d.limits[action].Wait(ctx) != nil {
			return
		}
		done, err := apply(ctx, pod, plan)
		if ctx.Err() != nil || done == "" && err == nil {
			return
		}
		d.Monitor.Acted(action, err)
		if event.Reason, event.Message = reasons[action].done, done; err != nil {
			event.Warning, event.Reason, event.Message = true, reasons[action].failed, strings.ReplaceAll(err.Error(), pod.Path+"/", "")
		}
		d.Event(event)
	})
}

var reasons = map[monitor.Action]struct{ done, failed string }{
	monitor.Release: {"Released", "ReleaseFailed"},
	monitor.Prune:   {"Pruned", "PruneFailed"},
}

// apply says what it did. What a plan has to keep is a failure, since the pod then stays.
func apply(ctx context.Context, pod reconstruct.Pod, planner func() (*reconstruct.Plan, error)) (string, error) {
	plan, err := planner()
	if err != nil {
		return "", err
	}
	failures := []error{plan.Apply(ctx)}
	for _, kept := range plan.Kept {
		failures = append(failures, fmt.Errorf("kept %s: %s", report.Quote(kept.Path), kept.Reason))
	}
	var steps []string
	for _, step := range plan.Steps {
		text := fmt.Sprintf("%s %s (%s)", step.Action, report.Quote(strings.TrimPrefix(step.Path, pod.Path+"/")), step.Reason)
		if step.Code == codes.DropHold {
			text = "let go of " + report.Quote(heldVolume(pod, step.Path))
		}
		steps = append(steps, text)
	}
	const most = 5
	if len(steps) > most {
		steps = append(steps[:most], fmt.Sprint("and ", len(steps)-most, " more"))
	}
	return strings.Join(steps, "; "), errors.Join(failures...)
}

func heldVolume(pod reconstruct.Pod, path string) string {
	for _, h := range pod.Holds {
		if h.Path == path {
			return h.Volume
		}
	}
	return path
}
