// Command unstick explains why a node's pods are stuck on their volumes, and frees them without losing data.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/unstick/unstick/internal/kubelet/agentpod"
	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/deadline"
)

const (
	exitClean = 0
	// exitProblems is for a scan that found problems, and for a job that is not finished.
	exitProblems = 1
	exitFailed   = 2
)

// version is set by make dist and make release.
var version string

func main() {
	serveAsWorker()
	a := new(app)
	if a.hasAPIServer = agentpod.InPod(); a.hasAPIServer {
		a.agent, a.agentErr = agentpod.Read()
	}
	os.Exit(a.execute(context.Background()))
}

// app is one run of the command. The process that the user starts only opens the list of pods and finds the kubelet's
// mount namespace. It starts this program again there, as the worker, which parses the same arguments and does the work.
type app struct {
	root, podLogs, output string
	timeout, probeTimeout time.Duration
	// rootGiven says that --root was on the command line.
	rootGiven bool
	// podsFile is the value of --pods, and namespace of --namespace.
	podsFile, namespace string

	// agent holds the node agent's settings in its pod, where they are the flags' defaults. Elsewhere it is zero.
	agent    agentpod.Settings
	agentErr error
	// hasAPIServer says that the agent's API server gives the list of pods, unless --pods does.
	hasAPIServer bool
	// needsList says that the command cannot do without a list.
	needsList bool

	// input is nil except in the worker.
	input    *workerInput
	exitCode int
}

// workerInput is what the worker cannot find out for itself in the kubelet's mount namespace.
type workerInput struct {
	// root is the kubelet's root as the worker sees it, and usersRoot as the user does.
	root, usersRoot string
	// dir is the user's working directory.
	dir string
	// nodeName is the agent's name for the node, or else the kubelet's --hostname-override, if there is one.
	nodeName string
	podList  *os.File
}

func (a *app) execute(ctx context.Context) int {
	if err := a.command().ExecuteContext(ctx); err != nil {
		// Only cobra's suggestions have several lines.
		printLine(os.Stderr, "unstick: %s", strings.NewReplacer("\n\n", "; ", "\n\t", " ").Replace(strings.TrimSpace(err.Error())))
		return exitFailed
	}
	return a.exitCode
}

func (a *app) command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unstick",
		Short: "Explain why pods are stuck on their volumes, and free them without losing data",
		Long: `unstick explains why a node's pods are stuck on their volumes, and frees them without losing data.
Run it as root on the node, from kubectl debug node/NAME --profile=sysadmin, or with kubectl exec -it in the node
agent's pod, where it needs no --pods. Start with unstick scan.`,
		Version:       currentVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := cmd.PersistentFlags()
	flags.StringVar(&a.root, "root", "", "the kubelet's root `directory` (default: the running kubelet's, or else "+layout.DefaultRoot+")")
	flags.StringVar(&a.podLogs, "pod-logs-dir", a.defaultPodLogs(), "the kubelet's log `directory`, which has the pods' names")
	flags.StringVarP(&a.output, "output", "o", "text", "the output's `format`: text or json")
	flags.DurationVar(&a.timeout, "timeout", 0, "stop after this long (by default only each probe and unmount has a limit)")
	flags.DurationVar(&a.probeTimeout, "probe-timeout", a.defaultProbeTimeout(), "call a mount hung if it answers nothing for this long")
	// These fail only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.MarkPersistentFlagDirname("root")
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	cmd.PersistentPreRunE = func(*cobra.Command, []string) error {
		a.rootGiven = flags.Changed("root")
		return a.checkFlags()
	}
	cmd.AddCommand(a.scanCommand(), a.releaseCommand(), a.pruneCommand(), a.resetCommand(), a.versionCommand())
	return cmd
}

func (a *app) defaultPodLogs() string { return cmp.Or(a.agent.PodLogs, layout.DefaultPodLogs) }

func (a *app) defaultProbeTimeout() time.Duration {
	return cmp.Or(a.agent.ProbeTimeout, deadline.Silence)
}

func (a *app) checkFlags() error {
	switch {
	case a.output != "text" && a.output != "json":
		return fmt.Errorf("the output format is text or json, and not %q", a.output)
	case a.timeout < 0:
		return errors.New("--timeout must not be negative")
	case a.probeTimeout <= 0:
		return errors.New("--probe-timeout must be more than 0")
	case a.rootGiven && a.root == "":
		return errors.New("--root is empty")
	case a.podLogs == "":
		return errors.New("--pod-logs-dir is empty")
	}
	return nil
}

// inWorker returns a command's RunE, which starts the worker in the user's process, and calls work in the worker.
func (a *app) inWorker(work func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if a.input == nil {
			a.hasAPIServer = a.hasAPIServer && cmd.Flag("pods") != nil
			return a.startWorker()
		}
		ctx, cancel := context.WithCancelCause(cmd.Context())
		defer cancel(nil)
		if a.timeout > 0 {
			// Not a deadline, which would replace each step's own limit and let one step use up all the time.
			defer time.AfterFunc(a.timeout, func() { cancel(fmt.Errorf("the timeout of %v has passed", a.timeout)) }).Stop()
		}
		return work(ctx, args)
	}
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if a.output == "json" {
				return printJSON(map[string]string{"version": currentVersion()})
			}
			_, err := fmt.Println("unstick version", currentVersion())
			return err
		},
	}
}

func currentVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
