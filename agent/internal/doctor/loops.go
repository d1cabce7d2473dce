package doctor

import (
	"slices"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

// suspect is a block volume that was broken when a loop device was first seen without its file's path.
type suspect struct {
	volume reconstruct.Volume
	// event names its pod, which may have left the node when the Event is due.
	event cluster.Event
}

// warnOfLeftLoops reports an untied loop device that outlives a suspect. A stock kubelet lets such a pod go at once,
// and no later scan can connect the two.
func (d *Doctor) warnOfLeftLoops(node *reconstruct.Node) {
	suspects := map[string][]suspect{}
	for _, device := range node.Loops {
		known, seen := d.suspects[device]
		if !seen {
			known = d.brokenBlockVolumes(node)
		}
		suspects[device] = slices.DeleteFunc(known, func(s suspect) bool {
			if hasVolume(node, s.volume.Path) {
				return false
			}
			s.event.Warning, s.event.Reason = true, reasonOf(codes.UntiedLoop)
			s.event.Message = nameVolume(s.volume.Name, s.volume.Driver) + " is gone, but " + device +
				" has lost its file's path, may be this volume's, and is still attached: " + diagnose.DetachByHand
			d.Event(s.event)
			return true
		})
	}
	d.suspects = suspects
}

func (d *Doctor) brokenBlockVolumes(node *reconstruct.Node) (broken []suspect) {
	for _, pod := range node.Pods {
		for _, v := range pod.Volumes {
			if v.Block && v.State == reconstruct.Uncertain {
				broken = append(broken, suspect{v, d.roll.name(pod.UID)})
			}
		}
	}
	return broken
}

func hasVolume(node *reconstruct.Node, path string) bool {
	return slices.ContainsFunc(node.Pods, func(pod reconstruct.Pod) bool {
		return slices.ContainsFunc(pod.Volumes, func(v reconstruct.Volume) bool { return v.Path == path })
	})
}
