package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/cmd/unstick/internal/podlist"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

type release struct {
	planRunner
	force, deleted bool
	staged         []string
	// pods are those that are being released, and allEnded says that the list shows each as deleted or finished.
	pods     []types.UID
	allEnded bool
}

func (a *app) releaseCommand() *cobra.Command {
	r := &release{planRunner: planRunner{app: a, question: "A pod with no processes may only be between restarts, and would then lose these mounts. Release?"}}
	r.describeNext = r.whatHappensNext
	cmd := &cobra.Command{
		Use:   "release POD... | --deleted --pods FILE | --staged PATH",
		Short: "Remove what blocks the kubelet's teardown of a pod",
		Long: `Release removes what blocks the kubelet, so that its next retry finishes: mounts inside emptyDirs, stacked
and hidden mounts, subPaths, dead and hung mounts, and leaked loop devices. It leaves a healthy CSI mount and all
metadata to the driver, and refuses a pod that has processes.

` + podHelp + `
Release shows its plan and asks, unless --yes is given or --pods shows that each pod is deleted or finished.
A list confirms neither an abort nor the loss of a silent FUSE volume's writes.`,
		Example:           "  unstick release shop/db-0\n  unstick release --dry-run 0b1e5c7a\n  unstick release --deleted --pods pods.json",
		Args:              r.checkArgs,
		ValidArgsFunction: a.completePods,
		RunE:              r.runPlan(r.plan),
	}
	r.addFlags(cmd)
	a.addNamespaceFlag(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&r.force, "force", false, "abort a hung mount that killed processes are stuck in; this cuts off all who share its connection")
	flags.BoolVar(&r.deleted, "deleted", false, "release every pod that --pods shows as deleted or finished, and go on past one that must be refused")
	flags.StringArrayVar(&r.staged, "staged", nil, "release the dead or hung staged mount at this `path`, unless a running pod uses it")
	flags.StringVar(&a.podsFile, "pods", "", "a `file`, or - for standard input, with the output of: "+podlist.Command)
	return cmd
}

func (r *release) checkArgs(_ *cobra.Command, args []string) error {
	switch {
	case r.deleted && len(args) > 0:
		return errors.New("--deleted takes its pods from the list, so name none")
	case r.deleted:
		return r.requireList("--deleted")
	case len(args)+len(r.staged) == 0:
		return errors.New("release needs a pod, --deleted or --staged; unstick scan shows what to give")
	}
	return nil
}

func (r *release) plan(node listedNode, uids []types.UID, options []reconstruct.PlanOption) (plan *reconstruct.Plan, err error) {
	if r.pods = uids; r.deleted {
		if r.pods, err = r.endedPods(node); err != nil {
			return nil, r.listError(fmt.Errorf("%w; make it with: %s", err, podlist.Command))
		}
		options = append(options, reconstruct.SkipRefused())
	}
	if r.force {
		options = append(options, reconstruct.WithForce())
	}
	for _, path := range r.staged {
		options = append(options, reconstruct.WithStaged(r.pathOnNode(node, path)))
	}
	r.allEnded = !slices.ContainsFunc(r.pods, func(uid types.UID) bool { return !hasEnded(node.list.Pods[uid]) })
	// The list can show that the pods have ended, but only a person can accept the loss of a volume's writes.
	listSuffices := r.allEnded && len(r.staged) == 0
	confirmed := r.yes || !listSuffices || isTerminal(os.Stdin)
	if confirmed {
		options = append(options, reconstruct.Confirmed())
	}
	plan, err = node.PlanRelease(r.pods, append(options, reconstruct.WithPodList(&node.list))...)
	if errors.Is(err, reconstruct.ErrNeedsForce) {
		return nil, fmt.Errorf("%w; --force shows who shares its connection, and aborts it", err)
	}
	if err != nil {
		return nil, err
	}
	switch mayLose := warnsOf(plan, codes.MayLoseWrites); {
	case slices.ContainsFunc(plan.Steps, func(step reconstruct.Step) bool { return step.Code == codes.AbortConnection }):
		r.question = "An abort cuts off every mount of the connection, and loses what is not stored yet. Release?"
	case mayLose && confirmed:
		r.question = "This may lose what a silent FUSE daemon has not stored yet. Release?"
	case mayLose:
		printLine(r.out(), "There is no terminal to ask on, so a FUSE daemon that stays silent keeps its last mount; give --yes to take it.")
		r.yes, r.unconfirmed = true, silentVolumes(node)
	case listSuffices:
		r.yes = true
	}
	return plan, nil
}

func silentVolumes(node listedNode) (paths []string) {
	for _, pod := range node.Pods {
		for _, o := range pod.Obstacles {
			if o.Persistent && o.Failure == codes.Silent {
				paths = append(paths, o.Path)
			}
		}
	}
	return paths
}

func warnsOf(plan *reconstruct.Plan, code codes.Warning) bool {
	return slices.ContainsFunc(plan.Warnings, func(w reconstruct.Warning) bool { return w.Code == code })
}

// hasEnded reports whether the kubelet will start no more of a pod's containers, and so tears its volumes down.
func hasEnded(pod reconstruct.ListedPod) bool { return !pod.DeletedAt.IsZero() || pod.Finished }

func (r *release) endedPods(node listedNode) ([]types.UID, error) {
	switch {
	case node.parsed.FromRuntime:
		return nil, errors.New("it is crictl's, which does not say that a pod is deleted")
	case len(node.list.Pods) == 0:
		return nil, errors.New("it names no pod on this node, and may be another node's")
	}
	var uids []types.UID
	for uid, pod := range node.list.Pods {
		if hasEnded(pod) && (r.namespace == "" || pod.Namespace == r.namespace) {
			uids = append(uids, uid)
		}
	}
	return uids, nil
}

func (r *release) whatHappensNext() string {
	const retry = "The kubelet tries again within about two minutes, and then "
	check := " To check: " + r.suggest("scan")
	switch {
	case slices.ContainsFunc(r.report.Steps, func(step stepReport) bool { return step.Result != resultDone }):
		return retry + "finishes a deleted pod only if all its steps are done." + check
	case warnsOf(r.report.Plan, codes.StillNeedsMetadata):
		return "The kubelet cannot finish a pod whose vol_data.json is of no use. To see what can: " + r.suggest("scan")
	case warnsOf(r.report.Plan, codes.StillNeedsDriver):
		return "The kubelet can only finish once the missing CSI driver is back." + check
	case len(r.staged) > 0:
		return retry + "unstages the volume if its pods are deleted. If a new pod of it does not start here, restart the kubelet." + check
	case len(r.pods) == 0:
		return "The list shows no pod on this node as deleted or finished."
	case r.allEnded:
		return retry + "finishes each released pod." + check
	}
	return retry + "finishes a pod that is deleted. One that is not must be deleted now, or it may start without these mounts." + check
}
