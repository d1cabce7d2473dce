package reconstruct

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/reconstruct/codes"
)

// publicNode copies a survey, so that a caller's changes reach no plan. Its lists are never nil, since JSON shows that.
func publicNode(found *survey.Node) *Node {
	n := &Node{
		Root: found.Root, Name: found.Name, Pods: []Pod{}, Staged: []Staged{}, Loops: []string{},
		Strays: append([]string{}, found.Strays...), Unread: append([]string{}, found.Unread...), survey: found,
	}
	judge := diagnose.New(found, PodList{})
	for _, p := range found.Pods {
		n.Pods = append(n.Pods, publicPod(judge, p))
	}
	if found.Partial {
		return n
	}
	for _, st := range found.Staged {
		state := diagnose.StateOfStaged(st)
		n.Staged = append(n.Staged, Staged{
			Plugin: st.Plugin, Driver: st.Metadata.Driver, Path: st.Path, Block: st.Block,
			State: publicState(state), Reason: state.Reason, Pods: uidsOf(st.Pods),
		})
	}
	for _, l := range found.UntiedLoops {
		n.Loops = append(n.Loops, l.Device)
	}
	return n
}

func publicPod(judge *diagnose.Judge, p *survey.Pod) Pod {
	pod := Pod{UID: types.UID(p.UID), Namespace: p.Namespace, Name: p.Name, Hostname: p.Hostname, Path: p.Path, Volumes: []Volume{}}
	pod.Processes = slices.Clone(p.Processes)
	for _, v := range p.Volumes {
		state := judge.StateOf(p, v)
		pod.Volumes = append(pod.Volumes, Volume{
			Name: v.Name, Plugin: v.Plugin, Path: v.Path, Block: v.Block, State: publicState(state), Reason: state.Reason,
			Driver: v.Metadata.Driver, Staged: v.Staged, SubPaths: slices.Clone(v.SubPaths),
		})
	}
	for _, h := range p.Holds {
		pod.Holds = append(pod.Holds, Hold{Volume: h.Volume, Path: h.Path, Asked: h.Asked})
	}
	for _, o := range judge.Obstacles(p) {
		kind := obstacleKinds[o.Code]
		if kind == "" {
			kind = UncertainVolume
		}
		pod.Obstacles = append(pod.Obstacles, Obstacle{
			Kind: kind, Path: o.Path, Detail: o.Detail, Holders: slices.Clone(o.Holders),
			DataAtRisk: o.Code == codes.ExposedData, Failure: o.Failure, Persistent: o.Persistent,
		})
	}
	return pod
}

var obstacleKinds = map[codes.Finding]ObstacleKind{
	codes.DeadMount: DeadMount, codes.HungMount: HungMount, codes.StackedMount: StackedMount, codes.HiddenMount: HiddenMount,
	codes.ForeignMount: ForeignMount, codes.ExposedData: ForeignMount, codes.HeldMount: HeldMount, codes.LeakedLoop: LeakedLoop,
	codes.AgentHold: AgentHold, codes.FrozenDisk: FrozenDisk, codes.ClaimedDisk: HeldMount,
}

func publicState(state diagnose.State) State {
	switch {
	case state.Fault != "":
		return Uncertain
	case state.Mounted:
		return Mounted
	}
	return Plain
}

func uidsOf(pods []*survey.Pod) []types.UID {
	uids := []types.UID{}
	for _, p := range pods {
		uids = append(uids, types.UID(p.UID))
	}
	return uids
}
