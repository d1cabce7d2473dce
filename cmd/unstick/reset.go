package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

// resetRounds limits how often reset scans again. Removing one mount can uncover another, so it needs several rounds,
// and on a node where something keeps mounting it would never end.
const resetRounds = 20

type reset struct {
	planRunner
	bypassDriver, discardFiles bool
}

func (a *app) resetCommand() *cobra.Command {
	r := &reset{planRunner: planRunner{app: a, question: "This removes every pod's directory with its emptyDirs, and cannot be undone. Reset?"}}
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Clear the kubelet's root of pods, mounts and loop devices, so that it is safe to delete",
		Long: `Reset is for taking a node out of a cluster. With the kubelet stopped and no pod running, it removes every mount,
loop device and pod directory under the root. It deletes nothing behind a mount or in a persistent volume's mount point.
It keeps a CSI volume that is still mounted or staged, unless --bypass-driver is given. Files under the root that are
not the kubelet's may be an unmounted volume's, so it names them and fails, unless --discard-files is given.

Unless it is a dry run, exit code 0 means that rm -rf of the root is now safe.`,
		Example:           "  unstick reset --yes --bypass-driver --root /var/lib/kubelet && rm -rf /var/lib/kubelet",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.inWorker(func(ctx context.Context, _ []string) error { return r.run(ctx) }),
	}
	r.addFlags(cmd)
	cmd.Flags().BoolVar(&r.bypassDriver, "bypass-driver", false, "also unmount CSI volumes and their staged mounts, without their drivers")
	cmd.Flags().BoolVar(&r.discardFiles, "discard-files", false, "call the root safe to delete although it holds files that are not the kubelet's")
	return cmd
}

func (r *reset) plan(ctx context.Context) (listedNode, *reconstruct.Plan, error) {
	node, err := r.scanNode(ctx)
	if err != nil {
		return node, nil, err
	}
	options := append(r.observers(), reconstruct.Confirmed())
	if r.bypassDriver {
		options = append(options, reconstruct.BypassDriver())
	}
	if r.discardFiles {
		options = append(options, reconstruct.DiscardFiles())
	}
	plan, err := node.PlanReset(options...)
	return node, plan, err
}

// run goes on until a fresh scan finds nothing, which is the only proof that the root is clear.
func (r *reset) run(ctx context.Context) error {
	node, plan, err := r.plan(ctx)
	if err != nil {
		return err
	}
	// The report has the last plan's notes, so the earlier plans' warnings and unmounted paths are gathered to add to those.
	var unmounted []reconstruct.Kept
	var warnings []reconstruct.Warning
	for round := 1; ; round++ {
		done, err := r.showAndApply(ctx, node, plan)
		if err != nil {
			return err
		}
		if done == 0 || round == resetRounds || ctx.Err() != nil {
			break
		}
		nextNode, nextPlan, err := r.plan(ctx)
		if err != nil {
			printLine(r.out(), "FAILED  %s", err.Error())
			break
		}
		unmounted = append(unmounted, slices.DeleteFunc(plan.Spared, func(k reconstruct.Kept) bool { return k.Code != codes.BehindMount })...)
		warnings = append(warnings, plan.Warnings...)
		node, plan, r.yes = nextNode, nextPlan, true
	}
	plan.Spared, plan.Warnings = appendUnique(plan.Spared, unmounted), appendUnique(plan.Warnings, warnings)
	safe, root := len(plan.Steps)+len(plan.Kept) == 0, report.Quote(node.Root)
	switch r.report.SafeToDelete = &safe; {
	case safe:
		r.report.Then = "Nothing is mounted under " + root + ", and it is safe to delete."
		for _, spared := range plan.Spared {
			if spared.Code == codes.RootMount {
				r.report.Then += " It is itself a mount point: " + spared.Reason + "."
			}
		}
	case !r.dryRun:
		r.report.Then = "Do not delete " + root + " yet. Deal with what FAILED or is marked KEEP, and run this again."
	}
	return r.printOutcome(ctx, safe)
}

func appendUnique[T comparable](have, more []T) []T {
	seen := map[T]bool{}
	return slices.DeleteFunc(append(have, more...), func(one T) bool {
		repeated := seen[one]
		seen[one] = true
		return repeated
	})
}
