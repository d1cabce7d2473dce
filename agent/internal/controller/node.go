package controller

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/unstick/unstick/agent/internal/cluster"
)

// followNode reads the node's labels and annotation, and writes its condition.
func (c *Controller) followNode(ctx context.Context) {
	if !cache.WaitFor(ctx, "", c.listed.HasSyncedChecker()) {
		return
	}
	for pause := time.Duration(0); c.eng.Sleep(ctx, pause); {
		err := c.syncNode(ctx)
		if c.metrics.APIServerUp.Set(oneIf(err == nil)); err != nil && ctx.Err() == nil {
			slog.Warn("Cannot reach the node's object", "err", err)
		}
		if pause = min(c.Interval, time.Minute); c.node.Load() == nil {
			pause = time.Second
		}
	}
}

func (c *Controller) syncNode(ctx context.Context) error {
	node, err := c.client.Node(ctx)
	if err != nil {
		return err
	}
	before := c.node.Swap(node)
	if c.rankSelf(); before == nil || !maps.Equal(before.Labels, node.Labels) || !maps.Equal(before.Annotations, node.Annotations) {
		c.resync()
	}
	var old *corev1.NodeCondition
	if i := slices.IndexFunc(node.Status.Conditions, func(one corev1.NodeCondition) bool { return one.Type == cluster.Condition }); i >= 0 {
		old = &node.Status.Conditions[i]
	}
	if next := nextCondition(old, c.scanner.stuck.Load(), time.Now()); next != old && c.lock.leads() {
		return c.client.SetCondition(ctx, next)
	}
	return nil
}

func (c *Controller) rankSelf() {
	switch {
	case slices.ContainsFunc(Actions, func(action *Action) bool { return c.refusalFor(action, subject{}) == "" }):
		c.lock.take(fixing)
	case c.Fix:
		c.lock.take(finishingHolds)
	default:
		c.lock.take(observing)
	}
}

// stop leaves all holds to a successor, and otherwise takes away what the agent has put on the node.
func (c *Controller) stop(ctx context.Context) {
	// A thread that is blocked in a hung mount would keep the lock past the process's exit.
	defer c.lock.unlockFrom(0)
	if !c.lock.leads() {
		return
	}
	if c.DaemonSet == "" {
		// Nothing tells whether another agent will come, so only the holds that have a mount behind them stay.
		c.holds.dropAll(false)
		return
	}
	// An uninstall needs the API server. While that is away, the kubelet will start this agent again.
	if successor, err := c.client.HasSuccessor(ctx, c.Namespace, c.DaemonSet); successor || err != nil {
		slog.Info("Leaving the holds to the next agent", "err", err)
		return
	}
	slog.Info("Leaving the node, since no agent will follow")
	c.holds.dropAll(true)
	if err := c.client.SetCondition(ctx, nil); err != nil {
		slog.Warn("Cannot remove the node's condition, if it has one", "err", err)
	}
}
