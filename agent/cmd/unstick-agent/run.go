package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/agent/internal/doctor"
	"github.com/unstick/unstick/agent/internal/keeper"
	"github.com/unstick/unstick/agent/internal/monitor"
	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/reconstruct"
)

// agent ties the parts together.
type agent struct {
	options
	client *cluster.Client
	watch  *cluster.Watch
	keeper *keeper.Keeper
	doctor *doctor.Doctor
	// nodeIgnored is what the node's annotation last said.
	nodeIgnored atomic.Bool
}

func run(ctx context.Context, o options) (err error) {
	// A scan of no pod checks the root, and waits for no volume.
	node, err := reconstruct.Scan(ctx, o.root, reconstruct.OnlyPods())
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%w; give the kubelet's --root-dir as --root, and run with hostPID", err)
	} else if err != nil {
		return err
	}
	a := &agent{options: o}
	if a.client, err = cluster.New(o.server, o.credentials, o.node); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", o.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	metrics := monitor.New(o.interval)
	server := &http.Server{Handler: metrics, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // the liveness probe notices its end

	event, pods := logged(a.client.Events(ctx)), func() cluster.Pods { return a.watch.Pods() }
	a.keeper, err = keeper.New(keeper.Config{
		PodsDir: dirfd.Join(node.Root, layout.PodsDir), Pods: pods, Changed: func() { a.doctor.Wake() }, Event: event, Monitor: metrics,
	})
	if err != nil {
		return err
	}
	a.doctor = doctor.New(doctor.Config{
		Root: o.root, PodLogs: o.podLogs, Interval: o.interval, ProbeTimeout: o.probeTimeout, MinAge: o.minAge, StuckAfter: o.stuckAfter,
		DriverGrace: o.driverGrace, Fix: o.mode == modeFix, NodeIgnored: a.nodeIgnored.Load,
		Pods: pods, ListPods: a.client.ListPods, Event: event, Scanned: a.scanned, Monitor: metrics,
	})
	a.watch = a.client.WatchPods(ctx, func(ending bool) {
		if a.keeper.Wake(); ending {
			a.doctor.Wake()
		}
	})
	slog.Info("Started", "version", version, "mode", o.mode, "node", o.node, "root", node.Root, "listen", listener.Addr().String())
	return a.serve(ctx)
}

func (a *agent) scanned(node *reconstruct.Node, began time.Time) {
	a.keeper.Scanned(node, began)
	a.watch.Forget(began, func(uid types.UID) bool {
		return slices.ContainsFunc(node.Pods, func(pod reconstruct.Pod) bool { return pod.UID == uid })
	})
}

func (a *agent) serve(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var parts sync.WaitGroup
	defer parts.Wait()
	defer stop()
	// Whoever has opted out is left alone from the start, but holds cannot wait long for an API server that is away.
	first, cancel := context.WithTimeout(ctx, 2*time.Second)
	a.syncNode(first)
	select {
	case <-a.watch.Synced:
	case <-first.Done():
	}
	cancel()
	parts.Go(func() { a.doctor.Run(ctx) })
	parts.Go(func() {
		for ticker := time.NewTicker(a.interval); ; a.syncNode(ctx) {
			select {
			case <-ticker.C:
			case <-ctx.Done():
				return
			}
		}
	})
	return a.keeper.Run(ctx)
}

// syncNode reads the node's annotation, and writes its condition.
func (a *agent) syncNode(ctx context.Context) {
	node, err := a.client.Node(ctx)
	if err == nil {
		a.nodeIgnored.Store(node.Ignored)
		if cause, known := a.doctor.Stuck(); known {
			err = a.client.SetStuck(ctx, node, cause)
		}
	}
	a.keeper.Observe(a.mode != modeFix || a.nodeIgnored.Load())
	if err != nil && !errors.Is(err, context.Canceled) {
		slog.Warn("Cannot reach the node's object", "err", err)
	}
}

// logged has each Event logged too, since the API server may be away.
func logged(send func(cluster.Event)) func(cluster.Event) {
	return func(e cluster.Event) {
		level := slog.LevelInfo
		if e.Warning {
			level = slog.LevelWarn
		}
		slog.Log(context.Background(), level, e.Reason, "uid", e.UID, "namespace", e.Namespace, "name", e.Name, "detail", e.Message)
		send(e)
	}
}
