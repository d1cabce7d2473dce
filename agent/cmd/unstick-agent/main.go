// Command unstick-agent runs on each node beside a stock kubelet. It says why a pod is stuck on its volumes and, in the
// mode fix, frees it without a file being deleted through a mount. See docs/agent.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/deadline"
)

// version is set by the build.
var version = "unknown"

type options struct {
	podLogs                                       string
	mode, node, root, listen, server, credentials string
	interval, probeTimeout, minAge, stuckAfter    time.Duration
	driverGrace                                   time.Duration
}

const (
	modeObserve = "observe"
	modeFix     = "fix"
)

func main() {
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	klog.SetSlogLogger(slog.Default())
	o, err := parse(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err == nil {
		err = enterNode(&o)
	}
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		err = run(ctx, o)
		stop()
	}
	if err != nil {
		slog.Error("Cannot run", "err", err)
		os.Exit(2)
	}
}

func parse(args []string) (o options, err error) {
	server := ""
	if host := os.Getenv("KUBERNETES_SERVICE_HOST"); host != "" {
		server = "https://" + net.JoinHostPort(host, os.Getenv("KUBERNETES_SERVICE_PORT"))
	}
	flags := flag.NewFlagSet("unstick-agent", flag.ContinueOnError)
	flags.StringVar(&o.mode, "mode", modeObserve, "observe only reports; fix also holds, releases and prunes")
	flags.StringVar(&o.node, "node", os.Getenv("NODE_NAME"), "this node's `name`; the default is $NODE_NAME")
	flags.StringVar(&o.root, "root", "", "the kubelet's root `directory`; the default is the running kubelet's")
	flags.StringVar(&o.listen, "listen", ":9847", "the `address` of /metrics, /healthz and /readyz")
	flags.StringVar(&o.server, "api-server", server, "the API server's `URL`; the default is the cluster's own")
	flags.StringVar(&o.credentials, "credentials", "/var/run/secrets/kubernetes.io/serviceaccount", "the `directory` of token and ca.crt")
	flags.DurationVar(&o.interval, "interval", time.Minute, "the time between two scans while nothing happens")
	flags.StringVar(&o.podLogs, "pod-logs-dir", layout.DefaultPodLogs, "the kubelet's log directory, which shows that a static pod without a mirror is alive")
	flags.DurationVar(&o.probeTimeout, "probe-timeout", deadline.Silence, "how long a mount has to answer nothing before it counts as hung")
	flags.DurationVar(&o.minAge, "min-age", 10*time.Minute, "how long a pod has to be gone from the API before it is pruned")
	flags.DurationVar(&o.driverGrace, "driver-grace", 2*time.Minute, "how long an ended pod's dead or silent persistent volume is left to its driver")
	flags.DurationVar(&o.stuckAfter, "stuck-after", 10*time.Minute, "how long a problem lasts before the node's condition shows it")
	flags.SetOutput(io.Discard)
	switch err = flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		flags.SetOutput(os.Stdout)
		flags.Usage()
	case err != nil:
		err = fmt.Errorf("%w; see --help", err)
	case flags.NArg() > 0:
		err = fmt.Errorf("%q is no flag; see --help", flags.Arg(0))
	case o.mode != modeObserve && o.mode != modeFix:
		err = fmt.Errorf("--mode is %q, and must be %s or %s", o.mode, modeObserve, modeFix)
	case o.node == "":
		err = errors.New("give the node's name as --node or $NODE_NAME")
	case o.server == "":
		err = errors.New("this is no pod, so give --api-server and --credentials")
	case min(o.interval, o.probeTimeout, o.minAge, o.stuckAfter, o.driverGrace) < time.Second:
		err = errors.New("--interval, --probe-timeout, --min-age, --stuck-after and --driver-grace must each be at least 1s")
	}
	return o, err
}
