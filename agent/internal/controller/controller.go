// Package controller looks after one node. An informer and the kernel fill two queues: one of volumes to hold, which asks
// no mount anything, and one of pods to free. A periodic scan of the whole node reports, and queues what the others missed.
// What to do is decided by the pure functions in decide.go and policy.go.
package controller

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/agent/internal/metrics"
	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
)

// Config is the agent's settings.
type Config struct {
	Policy
	// Root and PodLogs are the kubelet's directories. Root has its symlinks resolved.
	Root, PodLogs string
	// Sysfs is where the node has sysfs mounted.
	Sysfs string
	// Interval is the time between two scans at rest, and ProbeTimeout the time that a mount has to answer.
	Interval, ProbeTimeout time.Duration
	// MinAge is how long a pod has to be gone before it is pruned, and StuckAfter how long a problem lasts before the node says so.
	MinAge, StuckAfter time.Duration
	// DriverGrace is how long a persistent volume is left to its driver, although it is broken and its teardown is due.
	DriverGrace time.Duration
	// Namespace, Pod and DaemonSet are the agent's own. They are empty outside a cluster.
	Namespace, Pod, DaemonSet string
}

// Controller ties the queues and the scan together.
type Controller struct {
	Config
	podsDir string
	eng     *engine.Engine
	client  *cluster.Client
	metrics *metrics.Metrics
	events  *cluster.Events
	listed  *cluster.Pods
	// node is nil until the agent has read both its node and that node's pods, and so all who have opted out.
	node atomic.Pointer[corev1.Node]

	lock    *nodeLock
	holds   *holdQueue
	pods    *podQueue
	scanner *scanner
	loops   *blockLoops
	waker   *waker
	heals   *healQueue
}

// New returns a controller that is ready to Run. Scans and plans go through the public packages, so eng has to be the
// one that those use.
func New(config Config, eng *engine.Engine, client *cluster.Client, m *metrics.Metrics) (c *Controller, err error) {
	c = &Controller{Config: config, podsDir: dirfd.Join(config.Root, layout.PodsDir), eng: eng, client: client, metrics: m}
	c.listed, c.pods, c.scanner, c.loops = client.Pods(c.podChanged), newPodQueue(c), newScanner(c), newBlockLoops(c)
	c.waker, c.heals = newWaker(c), newHealQueue(c)
	if c.lock, err = openNodeLock(c.podsDir); err == nil {
		c.holds, err = newHoldQueue(c)
	}
	return c, err
}

// Run returns when ctx has ended, and the node is ready for the agent's successor or for its absence.
func (c *Controller) Run(ctx context.Context) error {
	c.events = c.client.Events(ctx)
	c.rankSelf()
	if err := c.holds.watchMounts(ctx); err != nil {
		return fmt.Errorf("watch the mounts: %w", err)
	}
	go c.listed.RunWithContext(ctx)
	var parts sync.WaitGroup
	parts.Go(func() { c.holds.run(ctx) })
	parts.Go(func() { c.pods.run(ctx) })
	parts.Go(func() { c.scanner.run(ctx) })
	parts.Go(func() { c.followNode(ctx) })
	parts.Go(func() { c.waker.run(ctx) })
	parts.Go(func() { c.heals.run(ctx) })
	parts.Go(func() {
		standby := !c.lock.leads()
		wait.UntilWithContext(ctx, func(context.Context) {
			if c.metrics.Standby.Set(oneIf(standby)); standby == c.lock.leads() {
				standby = !standby
				c.resync()
			}
		}, time.Second)
	})
	parts.Wait()
	c.stop(context.WithoutCancel(ctx))
	return nil
}

// resync looks at everything again, after a change in what the agent may do.
func (c *Controller) resync() {
	c.holds.addAll()
	c.pods.addAll()
	c.heals.addAll()
	c.scanner.wake()
}

func (c *Controller) podChanged(pod cluster.Pod) {
	c.holds.podChanged(pod)
	c.pods.podChanged(pod)
	c.waker.podChanged(pod)
	c.heals.podChanged(pod)
	if pod.Running {
		c.loops.note()
	}
}

// refusalFor is Policy.refusal on this node, as it is now.
func (c *Controller) refusalFor(action *Action, s subject) string {
	s.node = c.node.Load()
	return c.refusal(action, s)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
