package controller

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct/codes"
)

// Action is a kind of change that the agent makes. Each has a switch, a metric's label and three Events.
type Action struct {
	// Flag is the name of its switch, and Value that of the same switch under the chart's actions.
	Flag, Value, Help string
	OffByDefault      bool
	Label             string
	// The reasons of its Events. withheld is for an action that the Policy does not allow.
	done, failed, withheld string
}

var (
	hold = &Action{
		Flag: "hold", Value: "hold", Help: "keep the kubelet from deleting through a mount in an ephemeral volume",
		Label: "hold", done: "VolumeHeld", failed: "HoldFailed", withheld: "WouldHold",
	}
	release = &Action{
		Flag: "release", Value: "release", Help: "take the mounts that keep an ended pod off its ephemeral volumes and subPaths",
		Label: "release", done: "Released", failed: "ReleaseFailed", withheld: "WouldRelease",
	}
	releasePersistent = &Action{
		Flag: "release-persistent", Value: "releasePersistent", Help: "take an ended pod's broken persistent volume after --driver-grace",
		Label: "release", done: "Released", failed: "ReleaseFailed", withheld: "WouldRelease",
	}
	prune = &Action{
		Flag: "prune", Value: "prune", Help: "remove the directory of a pod that has been gone for --min-age",
		Label: "prune", done: "Pruned", failed: "PruneFailed", withheld: "WouldPrune",
	}

	// Actions lists them all.
	Actions = []*Action{hold, release, releasePersistent, prune, healPod, wakeKubelet}
)

// Policy is what the cluster's owner allows.
type Policy struct {
	Fix bool
	// FixNodes chooses the nodes on which Fix counts.
	FixNodes labels.Selector
	// Enabled has an entry for each of Actions.
	Enabled                             map[*Action]*bool
	ExcludedNamespaces, ExcludedDrivers []string
	// Silenced has entries of the form CODE or CODE:NAMESPACE.
	Silenced []string
}

// subject is what an action would change.
type subject struct {
	// node is nil until the agent has read its node and that node's pods.
	node    *corev1.Node
	pod     cluster.Pod
	drivers []string
	// asked says that the kubelet waits for a hold of this pod.
	asked bool
}

// notYet is the refusal of an agent that has not read the annotations.
const notYet = "wait until the agent has reached the API server"

// refusal returns "" if the action is allowed, and otherwise what the owner can do to allow it.
func (p Policy) refusal(action *Action, s subject) string {
	excluded := slices.IndexFunc(s.drivers, func(driver string) bool { return slices.Contains(p.ExcludedDrivers, driver) })
	switch {
	case !p.Fix:
		return "set the chart's mode to fix"
	case !*p.Enabled[action]:
		return "set the chart's actions." + action.Value + " to true"
	case excluded >= 0:
		return "take " + report.Quote(s.drivers[excluded]) + " out of the chart's exclude.drivers"
	case action == release && s.asked:
		return "" // the agent's own hold must not keep a pod, whoever has opted out since
	case s.node == nil:
		return notYet
	case !p.FixNodes.Matches(labels.Set(s.node.Labels)):
		return "give the node labels that match " + p.FixNodes.String()
	case slices.Contains(p.ExcludedNamespaces, s.pod.Namespace):
		return "take " + s.pod.Namespace + " out of the chart's exclude.namespaces"
	case cluster.Ignores(s.node.Annotations):
		return "run: kubectl annotate node " + s.node.Name + " " + cluster.IgnoreAnnotation + "-"
	case s.pod.Ignored:
		return "run: kubectl annotate pod -n " + s.pod.Namespace + " " + s.pod.Name + " " + cluster.IgnoreAnnotation + "-"
	}
	return ""
}

func (p Policy) silences(code codes.Finding, namespace string) bool {
	return slices.Contains(p.Silenced, string(code)) || slices.Contains(p.Silenced, string(code)+":"+namespace)
}

// CanBeSilenced reports whether an entry of Policy.Silenced begins with the code of a finding that can be a problem.
func CanBeSilenced(entry string) bool {
	code, _, _ := strings.Cut(entry, ":")
	return slices.Contains([]codes.Finding{
		codes.ExposedData, codes.ForeignMount, codes.DeadMount, codes.HungMount, codes.StackedMount, codes.HiddenMount, codes.HeldMount,
		codes.ReadOnlyMount, codes.FrozenDisk, codes.ClaimedDisk, codes.UnmountedVolume, codes.FilesInMountPoint, codes.BadMetadata,
		codes.BrokenBlockVolume, codes.LeakedLoop, codes.StuckTerminating, codes.OrphanedPod, codes.AgentHold, codes.DeadStagedMount,
		codes.HungStagedMount, codes.UnmountedStagedVolume, codes.UnusedStagedVolume, codes.DriverMissing, codes.BindLeak, codes.UntiedLoop,
		codes.Unreadable,
	}, codes.Finding(code))
}
