package main

import (
	"context"
	"os"
	"path"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/cmd/unstick/internal/podlist"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

type scanReport struct {
	Findings []findingReport `json:"findings"`
	Pods     []podReport     `json:"pods"`
	*reconstruct.Node

	// scanned holds all the pods that the report is about, and showHealthy says that their healthy volumes are wanted too.
	scanned     map[types.UID]reconstruct.Pod
	showHealthy bool
}

type findingReport struct {
	reconstruct.Finding
	nextCommand
}

func (f findingReport) isProblem() bool { return f.Severity != codes.Note }

type podReport struct {
	reconstruct.Pod
	// Advice is nil unless the pod has a problem.
	Advice *reconstruct.Advice `json:"advice,omitempty"`
	nextCommand
}

func (a *app) scanCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "scan [POD...]",
		Short: "Show what is in the way of each pod's teardown",
		Long: `Scan shows what is in the way of each pod's teardown, and the command to run next. It changes nothing.
It exits with 0 if there are only notes, 1 if it found problems, and 2 if it could not look.
With --pods it also knows which pods are deleted, and so finds those that are stuck with nothing in their way.

` + podHelp,
		Example:           "  unstick scan\n  unstick scan -n shop db-0\n  unstick scan --pods pods.json -o json",
		ValidArgsFunction: a.completePods,
		RunE:              a.inWorker(func(ctx context.Context, args []string) error { return a.scan(ctx, args, all) }),
	}
	a.addNamespaceFlag(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "show healthy pods and staged volumes too")
	cmd.Flags().StringVar(&a.podsFile, "pods", "", "a `file`, or - for standard input, with the output of: "+podlist.Command)
	return cmd
}

func (a *app) scan(ctx context.Context, args []string, all bool) error {
	node, err := a.scanNode(ctx, args...)
	if err != nil {
		return err
	}
	only, err := a.resolveAll(node, args)
	if err != nil {
		return err
	}
	found := a.reportOn(node, only, all || len(only) > 0)
	if slices.ContainsFunc(found.Findings, findingReport.isProblem) {
		a.exitCode = exitProblems
	}
	if a.output == "json" {
		return printJSON(found)
	}
	printScan(os.Stdout, found)
	return nil
}

// reportOn diagnoses the node. It reports on the pods in only, or else on those that may be in --namespace, or else on all.
func (a *app) reportOn(node listedNode, only []types.UID, showHealthy bool) scanReport {
	found := scanReport{Node: node.Node, Findings: []findingReport{}, Pods: []podReport{}, scanned: map[types.UID]reconstruct.Pod{}, showHealthy: showHealthy}
	limited := len(only) > 0 || a.namespace != ""
	for _, pod := range node.Pods {
		if slices.Contains(only, pod.UID) || len(only) == 0 && (a.namespace == "" || pod.Namespace == "" || pod.Namespace == a.namespace) {
			found.scanned[pod.UID] = pod
		}
	}
	isScanned := func(uid types.UID) bool { _, has := found.scanned[uid]; return has }
	diagnosis := node.Diagnose(&node.list)
	causes := map[string]bool{}
	for _, f := range diagnosis.Findings {
		concerned := slices.ContainsFunc(f.Pods, func(ref reconstruct.PodRef) bool { return isScanned(ref.UID) })
		if limited && !concerned && (f.Code != codes.Unreadable || len(f.Pods) > 0) {
			continue
		}
		for i, ref := range f.Pods {
			// Even a list that the diagnosis cannot use has names.
			if listed := node.parsed.Pods[string(ref.UID)]; listed.Name != "" {
				f.Pods[i].Namespace, f.Pods[i].Name = listed.Namespace, listed.Name
			}
		}
		if f.Code == codes.PartialList && node.parsed.Partial != "" {
			f.Detail = "the list cannot show that a pod is gone: " + node.parsed.Partial
		}
		found.Findings = append(found.Findings, findingReport{Finding: f, nextCommand: a.commandFor(f.Advice, found.scanned)})
		// A driver may mount one level beneath its staging point.
		causes[f.Path], causes[path.Dir(f.Path)] = true, true
	}
	for _, pod := range node.Pods {
		if advice, hasProblem := diagnosis.Next[pod.UID]; hasProblem && isScanned(pod.UID) {
			found.Pods = append(found.Pods, podReport{Pod: pod, Advice: &advice, nextCommand: a.commandFor(advice, found.scanned)})
		} else if showHealthy && isScanned(pod.UID) {
			found.Pods = append(found.Pods, podReport{Pod: pod})
		}
	}
	found.Staged = slices.DeleteFunc(found.Staged, func(staged reconstruct.Staged) bool {
		used := slices.ContainsFunc(staged.Pods, isScanned)
		return !causes[staged.Path] && (used && !showHealthy || !used && (limited || len(staged.Pods) > 0))
	})
	return found
}
