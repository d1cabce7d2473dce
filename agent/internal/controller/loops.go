package controller

import (
	"context"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/loop"
	"github.com/unstick/unstick/reconstruct"
)

// blockLoops remembers whose each block volume's loop device is. Once a map file is gone, a stock kubelet passes over the
// device, and at once removes the pod's link, which is the last thing on the node that ties the two.
type blockLoops struct {
	*Controller
	mu     sync.Mutex
	owners map[loop.Attachment]types.UID
}

func newBlockLoops(c *Controller) *blockLoops {
	return &blockLoops{Controller: c, owners: map[loop.Attachment]types.UID{}}
}

// note is called at each change of the mount table. One always follows a device's attachment, when the pod's sandbox is made.
func (b *blockLoops) note() {
	b.mu.Lock()
	defer b.mu.Unlock()
	devices, err := loop.List()
	if err != nil {
		slog.Warn("Cannot follow the loop devices", "err", err)
	}
	maps.DeleteFunc(b.owners, func(a loop.Attachment, _ types.UID) bool { return a.Ended() })
	for _, device := range devices {
		if dirfd.Within(device.Backing, dirfd.Join(b.Root, layout.PluginsDir)) && strings.Contains(device.Backing, "/"+layout.DevicesDir+"/") {
			if a, certain := device.Attachment(); certain {
				b.owners[a] = types.UID(path.Base(device.Backing))
			}
		}
	}
}

// lost returns the devices that have lost their file's path, by their pods.
func (b *blockLoops) lost() map[types.UID][]loop.Attachment {
	b.mu.Lock()
	defer b.mu.Unlock()
	lost := map[types.UID][]loop.Attachment{}
	for a, uid := range b.owners {
		if a.Lost() {
			lost[uid] = append(lost[uid], a)
		}
	}
	return lost
}

// detachLostLoops waits until the kubelet has unmapped all of the pod's block volumes, and so has left these devices for good.
func (q *podQueue) detachLostLoops(ctx context.Context, state *podState, f podFacts) {
	if len(f.found.Processes) > 0 || slices.ContainsFunc(f.found.Volumes, func(v reconstruct.Volume) bool { return v.Block }) {
		return
	}
	for _, a := range q.loops.lost()[f.listed.UID] {
		what := "detach " + a.Path() + " (leaked loop device)"
		if refusal := q.refusalFor(release, subject{pod: f.listed}); refusal == "" {
			q.acted(release, f.listed, what, q.eng.Loops.DetachLost(ctx, a))
		} else if q.node.Load() != nil && state.isNews(what) {
			q.withheld(release, f.listed, what, refusal)
		}
	}
}

func isBrokenBlock(v reconstruct.Volume) bool { return v.Block && v.State == reconstruct.Uncertain }

// suspects holds, for each untied loop device, the block volumes that were broken when a scan first showed it.
type suspects map[string][]suspect

type suspect struct {
	volume reconstruct.Volume
	pod    cluster.Pod
}

// after returns the state after a scan, and calls left for each suspect that has gone while its device stays.
func (s suspects) after(node *reconstruct.Node, listed func(types.UID) cluster.Pod, left func(device string, s suspect)) suspects {
	var broken []suspect
	present := map[string]bool{}
	for _, pod := range node.Pods {
		for _, v := range pod.Volumes {
			if present[v.Path] = true; isBrokenBlock(v) {
				broken = append(broken, suspect{v, listed(pod.UID)})
			}
		}
	}
	next := suspects{}
	for _, device := range node.Loops {
		known, seen := s[device]
		if next[device] = nil; !seen {
			known = broken
		}
		for _, one := range known {
			if present[one.volume.Path] {
				next[device] = append(next[device], one)
			} else {
				left(device, one)
			}
		}
	}
	return next
}
