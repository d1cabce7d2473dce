package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/unstick/unstick/agent/internal/controller"
	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/deadline"
)

type options struct {
	controller.Config
	mode, node, listen, server, credentials string
}

const (
	modeObserve = "observe"
	modeFix     = "fix"
)

var driverName = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9_./]*$`)

func parse(args []string) (o options, err error) {
	if host := os.Getenv("KUBERNETES_SERVICE_HOST"); host != "" {
		o.server = "https://" + net.JoinHostPort(host, os.Getenv("KUBERNETES_SERVICE_PORT"))
	}
	o.Namespace, o.Pod = os.Getenv("POD_NAMESPACE"), os.Getenv("POD_NAME")
	o.FixNodes, o.Enabled, o.Sysfs = labels.Everything(), map[*controller.Action]*bool{}, "/sys"

	flags := flag.NewFlagSet("unstick-agent", flag.ContinueOnError)
	period := func(value *time.Duration, name string, usual time.Duration, help string) {
		*value = usual
		flags.Func(name, fmt.Sprintf("%s; the default `duration` is %v", help, usual), func(text string) (err error) {
			if *value, err = time.ParseDuration(text); err == nil && *value < time.Second {
				err = errors.New("it must be at least 1s")
			}
			return err
		})
	}
	list := func(values *[]string, name, help, what string, valid func(string) bool) {
		flags.Func(name, help+"; a `list` with commas", func(text string) error {
			for entry := range strings.SplitSeq(text, ",") {
				if *values = append(*values, entry); !valid(entry) {
					return fmt.Errorf("%q is not %s", entry, what)
				}
			}
			return nil
		})
	}
	isNamespace := func(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

	flags.StringVar(&o.mode, "mode", modeObserve, "observe only reports; fix also takes the actions that are switched on")
	for _, action := range controller.Actions {
		o.Enabled[action] = flags.Bool(action.Flag, !action.OffByDefault, "in fix, "+action.Help)
	}
	flags.Func("fix-nodes", "a label `selector`; on any other node fix only observes", func(text string) (err error) {
		o.FixNodes, err = labels.Parse(text)
		return err
	})
	list(&o.ExcludedNamespaces, "exclude-namespaces", "namespaces whose pods are only observed", "a namespace's name", isNamespace)
	list(&o.ExcludedDrivers, "exclude-drivers", "CSI drivers, or plugins such as kubernetes.io/nfs, whose volumes are only observed",
		"the name of a driver of persistent volumes", func(name string) bool { return driverName.MatchString(name) && !layout.IsEphemeral(name) })
	list(&o.Silenced, "silence", "findings that count as notes, each as CODE or CODE:NAMESPACE", "a problem's code, alone or with :NAMESPACE",
		func(entry string) bool {
			_, namespace, limited := strings.Cut(entry, ":")
			return controller.CanBeSilenced(entry) && (!limited || isNamespace(namespace))
		})
	flags.StringVar(&o.node, "node", os.Getenv("NODE_NAME"), "this node's `name`; the default is $NODE_NAME")
	flags.StringVar(&o.DaemonSet, "daemonset", "", "the `name` of the agent's DaemonSet in $POD_NAMESPACE, which tells an uninstall from an upgrade")
	flags.StringVar(&o.Root, "root", "", "the kubelet's root `directory`; the default is the running kubelet's")
	flags.StringVar(&o.listen, "listen", ":9847", "the `address` of /metrics, /healthz and /readyz")
	flags.StringVar(&o.server, "api-server", o.server, "the API server's `URL`; the default is the cluster's own")
	flags.StringVar(&o.credentials, "credentials", "/var/run/secrets/kubernetes.io/serviceaccount", "the `directory` of token and ca.crt")
	flags.StringVar(&o.PodLogs, "pod-logs-dir", layout.DefaultPodLogs, "the kubelet's log `directory`, which shows that a static pod without a mirror is alive")
	period(&o.Interval, "interval", time.Minute, "the time between two scans while nothing happens")
	period(&o.ProbeTimeout, "probe-timeout", deadline.Silence, "how long a mount has to answer nothing before it counts as hung")
	period(&o.MinAge, "min-age", 10*time.Minute, "how long a pod has to be gone from the API before it is pruned")
	period(&o.DriverGrace, "driver-grace", 2*time.Minute, "how long an ended pod's dead or silent persistent volume is left to its driver")
	period(&o.StuckAfter, "stuck-after", 10*time.Minute, "how long a problem lasts before the node's condition shows it")
	printVersion := flags.Bool("version", false, "print the version")
	flags.SetOutput(io.Discard)
	switch err = flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		flags.SetOutput(os.Stdout)
		flags.Usage()
	case err != nil:
		err = fmt.Errorf("%w; see --help", err)
	case *printVersion:
		fmt.Println("unstick-agent version", version)
		// As after --help, there is nothing more to do.
		err = flag.ErrHelp
	case flags.NArg() > 0:
		err = fmt.Errorf("%q is no flag; see --help", flags.Arg(0))
	case o.mode != modeObserve && o.mode != modeFix:
		err = fmt.Errorf("--mode is %q, and must be %s or %s", o.mode, modeObserve, modeFix)
	case o.node == "":
		err = errors.New("give the node's name as --node or $NODE_NAME")
	case o.server == "":
		err = errors.New("this is no pod, so give --api-server and --credentials")
	case o.Namespace == "" && o.DaemonSet+o.Pod != "":
		err = errors.New("--daemonset and $POD_NAME need $POD_NAMESPACE")
	case !filepath.IsAbs(o.PodLogs):
		err = fmt.Errorf("--pod-logs-dir is %q, and must be an absolute path", o.PodLogs)
	}
	o.Fix = o.mode == modeFix
	return o, err
}
