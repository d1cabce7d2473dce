package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/podlist"
	"github.com/unstick/unstick/reconstruct"
)

func (a *app) releaseCommand() *cobra.Command {
	var force bool
	change := &change{app: a, question: "A pod with no processes may only be between restarts, and would then lose these mounts. Release?"}
	cmd := &cobra.Command{
		Use:   "release POD...",
		Short: "Remove what blocks the kubelet's teardown of a pod",
		Long: `Release removes what blocks the kubelet, so that its next retry finishes: mounts inside emptyDirs, stacked
and hidden mounts, subPaths, dead and hung mounts, and leaked loop devices. It leaves a healthy CSI mount and all
metadata to the driver, and refuses a pod that has processes.

POD is a UID, a unique prefix of one, or NAMESPACE/NAME. Release shows its plan and asks,
unless --yes is given or --pods shows that each pod is being deleted.`,
		Example: "  unstick release shop/db-0\n  unstick release --dry-run 0b1e5c7a",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("release needs a pod: a UID, a unique prefix of one, or NAMESPACE/NAME; unstick scan lists them")
			}
			return nil
		},
		ValidArgsFunction: a.completePods,
		RunE: change.onPods(func(node view, uids []types.UID, options []reconstruct.PlanOption) (*reconstruct.Plan, error) {
			if force {
				options = append(options, reconstruct.WithForce())
			}
			change.yes = change.yes || !slices.ContainsFunc(uids, func(uid types.UID) bool { return !node.list[string(uid)].Deleting })
			plan, err := node.PlanRelease(uids, options...)
			if errors.Is(err, reconstruct.ErrNeedsForce) {
				return nil, fmt.Errorf("%w; --force shows who shares its connection, and aborts it", err)
			}
			return plan, err
		}),
	}
	change.addFlags(cmd)
	cmd.Flags().BoolVar(&force, "force", false, "abort a hung mount that killed processes are stuck in; this cuts off all who share its connection")
	cmd.Flags().StringVar(&a.podsFile, "pods", "", "a `file`, or - for standard input, with the output of: "+podlist.Command)
	return cmd
}
