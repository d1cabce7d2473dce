// Package doctor scans the node, says what it finds, and frees the pods that have ended.
// All that it knows of mounts comes from package reconstruct.
package doctor

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/agent/internal/monitor"
	"github.com/unstick/unstick/reconstruct"
)

// While a pod is ending, the pauses between scans start at this and double.
const soonest = time.Second

// Config has no optional field.
type Config struct {
	Root string
	// PodLogs is the kubelet's log directory.
	PodLogs string
	// Interval is the time between two scans at rest, and ProbeTimeout the time that a mount has to answer.
	Interval, ProbeTimeout time.Duration
	// MinAge is how long a pod has to be gone before it is pruned, and StuckAfter how long a problem lasts before the node says so.
	MinAge, StuckAfter time.Duration
	// DriverGrace is how long a persistent volume is left to its driver, although it is broken and its teardown is due.
	DriverGrace time.Duration
	// Fix lets the doctor change things. While NodeIgnored, it only finishes the pods that are held already.
	Fix         bool
	NodeIgnored func() bool

	// Pods is the watch's view, and nil while nothing is known. ListPods asks the API server.
	Pods     func() cluster.Pods
	ListPods func(context.Context) (cluster.Pods, error)
	Event    func(cluster.Event)
	// Scanned is told of each scan that succeeded, and when it began.
	Scanned func(*reconstruct.Node, time.Time)
	Monitor *monitor.Monitor
}

// Doctor looks after one node.
type Doctor struct {
	Config
	wake chan struct{}

	roll     roll
	reporter reporter
	stuck    atomic.Pointer[string]
	work     sync.WaitGroup
	// treatments holds the pods that the doctor has lately worked on.
	treatments map[types.UID]*treatment
	// idle holds the pods whose teardown is due.
	idle map[types.UID]*delay
	// grace says since when their persistent volumes are broken.
	grace grace
	// suspects has an entry for each untied loop device.
	suspects map[string][]suspect
	// limits say how often work starts, and never how much of it runs: hung volumes would use that up.
	limits map[monitor.Action]*rate.Limiter
}

// New returns a doctor that is ready to Run.
func New(config Config) *Doctor {
	return &Doctor{
		Config: config, wake: make(chan struct{}, 1), treatments: map[types.UID]*treatment{},
		limits: map[monitor.Action]*rate.Limiter{monitor.Release: rate.NewLimiter(10, 50), monitor.Prune: rate.NewLimiter(1, 5)},
	}
}

// Wake has the doctor scan now.
func (d *Doctor) Wake() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// Stuck says what has been stuck for StuckAfter, or "". known is false until the doctor has watched for long enough to tell.
func (d *Doctor) Stuck() (cause string, known bool) {
	if stuck := d.stuck.Load(); stuck != nil {
		return *stuck, true
	}
	return "", false
}

// Run returns when ctx has ended, and its work has stopped.
func (d *Doctor) Run(ctx context.Context) {
	defer d.work.Wait()
	for pause := soonest; ctx.Err() == nil; {
		wait := d.Interval
		if unsettled := d.round(ctx); unsettled {
			wait, pause = pause, min(2*pause, d.Interval)
		} else {
			pause = soonest
		}
		if d.reporter.awaitsConfirmation() {
			wait = min(wait, confirmAfter)
		}
		select {
		case <-ctx.Done():
		case <-d.wake:
			pause = soonest
		case <-time.After(wait):
		}
	}
}

// round reports whether something is about to change.
func (d *Doctor) round(ctx context.Context) (unsettled bool) {
	began := time.Now()
	node, err := reconstruct.Scan(ctx, d.Root, reconstruct.WithProbeTimeout(d.ProbeTimeout))
	if ctx.Err() != nil {
		return false
	}
	if d.Monitor.Scanned(time.Since(began), err); err != nil {
		slog.Error("Cannot scan the node", "err", err)
		return true
	}
	d.Scanned(node, began)

	list := d.roll.update(node, d.Pods(), began)
	diagnosis := node.Diagnose(list)
	if d.Fix {
		d.treat(ctx, node, list, diagnosis, began)
	}
	if d.roll.hasStrangers() {
		d.work.Go(func() { d.roll.askAboutStrangers(ctx, d.ListPods, d.Wake) })
	}
	d.Monitor.Found(d.reporter.report(node, diagnosis, func(f reconstruct.Finding, uid types.UID, volume string) bool {
		if d.treatments[uid].outdates(began) {
			return false
		}
		d.warn(f, uid, volume)
		return true
	}))
	d.warnOfDelays(node)
	d.warnOfLeftLoops(node)
	if cause, known := d.reporter.stuckFor(d.StuckAfter); known {
		d.stuck.Store(&cause)
	}
	return d.roll.anyEnding(node)
}
