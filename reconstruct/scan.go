package reconstruct

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/report"
)

// Option adjusts Scan.
type Option func(*options)

type options struct {
	partial bool
	only    []types.UID
	podLogs string
	// quiet leaves out all that can wait: probes, processes and loop devices.
	quiet bool
}

// OnlyPods has Scan look at these pods alone, and at no process. It is for a caller who knows what runs,
// as the kubelet does. The Node then has no Staged, Loops or Strays, and its pods no Processes or holders.
func OnlyPods(uids ...types.UID) Option {
	return func(o *options) { o.partial, o.only = true, append(o.only, uids...) }
}

// WithPodLogs has Scan take the pods' names from the kubelet's log directory, which is usually /var/log/pods.
func WithPodLogs(dir string) Option { return func(o *options) { o.podLogs = dir } }

// Scan lists every volume of every pod under the kubelet's root directory, and the staged mounts.
// It changes nothing and enters no volume. It gives each mount 2 s to answer, and asks many at once.
func Scan(ctx context.Context, kubeletRoot string, opts ...Option) (*Node, error) {
	var chosen options
	for _, opt := range opts {
		opt(&chosen)
	}
	node, err := scan(ctx, kubeletRoot, chosen)
	return node, report.PathError("scan", kubeletRoot, err)
}
