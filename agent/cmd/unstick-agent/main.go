// Command unstick-agent runs on each node beside a stock kubelet. It says why a pod is stuck on its volumes and, in the
// mode fix, frees it without a file being deleted through a mount. See docs/agent.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/agent/internal/controller"
	"github.com/unstick/unstick/agent/internal/metrics"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/reconstruct"
)

// version is set by the build.
var version = "unknown"

func main() {
	if host := os.Getenv(resolveVariable); host != "" {
		os.Exit(printAddresses(host))
	}
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	klog.SetSlogLogger(slog.Default())
	o, err := parse(os.Args[1:])
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		err = start(ctx, o)
		stop()
	}
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return
	}
	if !errors.Is(err, errWorkerFailed) {
		slog.Error("Cannot run", "err", err)
	}
	os.Exit(2)
}

// work runs in the kubelet's mount namespace.
func work(ctx context.Context, o options, dial func(ctx context.Context, network, address string) (net.Conn, error)) error {
	// A scan of no pod checks the root, and waits for no volume.
	node, err := reconstruct.Scan(ctx, o.Root, reconstruct.OnlyPods())
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%w; give the kubelet's --root-dir as --root, and run with hostPID", err)
	} else if err != nil {
		return err
	}
	o.Root = node.Root
	client, err := cluster.New(o.server, o.credentials, o.node, dial)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", o.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	var labels []string
	for _, action := range controller.Actions {
		labels = append(labels, action.Label)
	}
	m := metrics.New(o.Interval, labels)
	server := &http.Server{Handler: m, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // the liveness probe notices its end

	c, err := controller.New(o.Config, engine.Default(), client, m)
	if err != nil {
		return err
	}
	slog.Info("Started", "version", version, "mode", o.mode, "node", o.node, "root", o.Root, "listen", listener.Addr().String())
	return c.Run(ctx)
}
