package main

import (
	"context"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/unstick/unstick/internal/podlist"
	"github.com/unstick/unstick/reconstruct"
)

type scanReport struct {
	Pods []podReport `json:"pods"`
	*reconstruct.Node
}

type podReport struct {
	reconstruct.Pod
	// Next is the command to run, and when the condition for it.
	Next string `json:"next,omitempty"`
	when string
}

func (a *app) scanCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "scan",
		Short: "Show what is in the way of each pod's teardown",
		Long: `Scan shows what is in the way of each pod's teardown, and the command to run next. It changes nothing.
It exits with 0 if the node is clean, 1 if it found problems, and 2 if it could not look.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.onNode(func(ctx context.Context, _ []string) error { return a.scan(ctx, all) }),
	}
	cmd.Flags().BoolVar(&all, "all", false, "show healthy pods and staged volumes too")
	cmd.Flags().StringVar(&a.podsFile, "pods", "", "take the pods' names from this `file`, or - for standard input: "+podlist.Command)
	return cmd
}

func (a *app) scan(ctx context.Context, all bool) error {
	node, err := a.look(ctx)
	if err != nil {
		return err
	}
	found := scanReport{Node: node.Node, Pods: []podReport{}}
	troubled, unused := 0, 0
	for _, pod := range node.Pods {
		if len(pod.Obstacles) > 0 {
			troubled++
			found.Pods = append(found.Pods, a.advise(pod))
		} else if all {
			found.Pods = append(found.Pods, podReport{Pod: pod})
		}
	}
	found.Staged = slices.DeleteFunc(found.Staged, func(staged reconstruct.Staged) bool { return !all && len(staged.Pods) > 0 })
	for _, staged := range found.Staged {
		if len(staged.Pods) == 0 {
			unused++
		}
	}
	if troubled+unused+len(node.Unread) > 0 {
		a.code = exitProblems
	}
	if a.output == "json" {
		return printJSON(found)
	}
	for _, pod := range found.Pods {
		printPod(os.Stdout, pod, all)
	}
	printRest(os.Stdout, node.Node)
	switch scanned := count(len(node.Pods), "pod"); {
	case a.code == exitClean:
		say(os.Stdout, "%s, no problems", scanned)
	case unused > 0:
		say(os.Stdout, "%s, %s with problems, %s", scanned, strconv.Itoa(troubled), count(unused, "unused staged volume"))
	default:
		say(os.Stdout, "%s, %s with problems", scanned, strconv.Itoa(troubled))
	}
	return nil
}

func (a *app) advise(pod reconstruct.Pod) podReport {
	advice := podReport{Pod: pod}
	has := func(fits func(reconstruct.ObstacleKind) bool) bool {
		return slices.ContainsFunc(pod.Obstacles, func(o reconstruct.Obstacle) bool { return fits(o.Kind) })
	}
	running := slices.ContainsFunc(pod.Processes, func(p reconstruct.Process) bool { return !p.Killed })
	releasable := has(func(k reconstruct.ObstacleKind) bool {
		return k != reconstruct.UncertainVolume && k != reconstruct.HeldMount
	})
	uid := []string{string(pod.UID)}
	if pod.UID[0] == '-' {
		uid = []string{"--", string(pod.UID)}
	}
	switch {
	case running && releasable:
		advice.when, advice.Next = "once the pod is deleted and its processes have ended", a.suggest(append([]string{"release"}, uid...)...)
	case running:
		advice.when, advice.Next = "to have its volumes set up anew", "kubectl delete pod -n NAMESPACE NAME"
		if pod.Name != "" {
			advice.Next = "kubectl delete pod --namespace=" + shellQuote(pod.Namespace) + " -- " + shellQuote(pod.Name)
		}
	case len(pod.Processes) > 0 && has(func(k reconstruct.ObstacleKind) bool { return k == reconstruct.HungMount }):
		advice.Next = a.suggest(append([]string{"release", "--force"}, uid...)...)
	case releasable:
		advice.Next = a.suggest(append([]string{"release"}, uid...)...)
	case has(func(k reconstruct.ObstacleKind) bool { return k == reconstruct.HeldMount }):
		advice.when, advice.Next = "once the holder has let go, the kubelet goes on by itself; to check", a.suggest("scan")
	default:
		advice.when, advice.Next = "if the pod no longer exists", a.suggest(append([]string{"prune", "--pods", "pods.json"}, uid...)...)
	}
	return advice
}
