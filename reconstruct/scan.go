package reconstruct

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
)

// Option adjusts Scan.
type Option func(*options)

type options struct{ survey.Options }

// OnlyPods makes Scan look at these pods alone, and at no process. It is for a caller who knows what runs,
// as the kubelet does. The Node then has no Staged, Loops or Strays, and its pods no Processes or holders.
func OnlyPods(uids ...types.UID) Option {
	return func(o *options) { o.Partial, o.Only = true, append(o.Only, asStrings(uids)...) }
}

// OnePod makes Scan look at this pod alone, with its processes and holders, and ask no other pod's volume anything.
// That is enough for Diagnose and PlanRelease, which then leave out staged mounts and all else that belongs to the whole node.
func OnePod(uid types.UID) Option {
	return func(o *options) { o.Partial, o.WithUsers, o.Only = true, true, []string{string(uid)} }
}

// WithPodLogs makes Scan take the pods' names from the kubelet's log directory, which is usually /var/log/pods.
// Only with it can PlanPrune tell that a pod which the list lacks is still alive. If the directory is missing, or has the
// logs of no running pod, PlanPrune removes only the pods in Prune.Only.
func WithPodLogs(dir string) Option { return func(o *options) { o.PodLogs = dir } }

// WithProbeTimeout makes a mount count as hung once it has answered nothing for that long, in place of 10 s.
// A timeout that is not positive is ignored.
func WithProbeTimeout(timeout time.Duration) Option {
	return func(o *options) { o.ProbeLimit = max(timeout, 0) }
}

// Scan lists every volume of every pod under the kubelet's root directory, and the staged mounts.
// It changes nothing and enters no persistent volume. It asks many mounts at once, and waits up to 10 s for a silent one.
// A caller who is not root, and may not read all of it, gets an error that wraps os.ErrPermission.
func Scan(ctx context.Context, kubeletRoot string, opts ...Option) (*Node, error) {
	var chosen options
	for _, opt := range opts {
		opt(&chosen)
	}
	found, err := survey.Take(ctx, engine.Default(), kubeletRoot, chosen.Options)
	if err != nil {
		return nil, report.PathError("scan", kubeletRoot, err)
	}
	klog.FromContext(ctx).V(4).Info("Scanned the kubelet's directory", "root", found.Root, "pods", len(found.Pods), "mountPoints", len(found.Points))
	return summarizeNode(found), nil
}
