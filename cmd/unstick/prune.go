package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/cmd/unstick/internal/podlist"
	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/reconstruct"
)

func (a *app) pruneCommand() *cobra.Command {
	var bypassDriver bool
	var prune reconstruct.Prune
	runner := &planRunner{app: a, question: "This cannot be undone. Prune?"}
	cmd := &cobra.Command{
		Use:   "prune --pods FILE [POD...]",
		Short: "Remove the directories of pods that no longer exist",
		Long: `Prune removes the directories of the pods that are not in FILE, which is the output of

  ` + podlist.Command + `

It keeps static pods, pods with processes or logs, young directories, files in a persistent volume's mount point, and CSI
volumes whose driver must still be called. With PODs it looks at those alone, and they may be static or have logs.
It shows its plan and asks, unless --yes is given.`,
		Example: "  unstick prune --pods pods.json --dry-run",
		PreRunE: func(*cobra.Command, []string) error {
			if prune.MinAge < 0 {
				return errors.New("--min-age must not be negative")
			}
			return a.requireList("prune")
		},
		ValidArgsFunction: a.completePods,
		RunE: runner.runPlan(func(node listedNode, uids []types.UID, options []reconstruct.PlanOption) (*reconstruct.Plan, error) {
			if node.parsed.Partial != "" {
				return nil, a.listError(fmt.Errorf("%s; prune needs the node's whole list; make it with: %s", node.parsed.Partial, podlist.Command))
			}
			prune.Only, prune.ListedAt, prune.Namespaces = uids, node.list.At, node.list.Namespaces
			prune.Listed = slices.Collect(maps.Keys(node.list.Pods))
			options = append(options, reconstruct.Confirmed())
			if bypassDriver {
				options = append(options, reconstruct.BypassDriver())
			}
			plan, err := node.PlanPrune(prune, options...)
			if errors.Is(err, diagnose.ErrNoLogs) {
				return nil, fmt.Errorf("%w, or give the kubelet's podLogsDir as --pod-logs-dir", err)
			}
			if err != nil {
				return nil, fmt.Errorf("%w; make the list with: %s", err, podlist.Command)
			}
			return plan, nil
		}),
	}
	runner.addFlags(cmd)
	a.addNamespaceFlag(cmd)
	cmd.Flags().StringVar(&a.podsFile, "pods", "", "the `file` with the node's pods, or - for standard input")
	cmd.Flags().DurationVar(&prune.MinAge, "min-age", diagnose.MinAge, "keep a directory that was made less than this long before the list")
	cmd.Flags().BoolVar(&bypassDriver, "bypass-driver", false, "also unmount CSI volumes and unused staged volumes, for a driver that is gone for good")
	return cmd
}
