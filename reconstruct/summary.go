package reconstruct

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/reconstruct/codes"
)

// summarizeNode makes the Node that callers see. A survey is a graph with everything that plans need, and a Node is a
// plain tree of the main facts. It shares no memory with the survey, so a caller's changes affect no plan. The lists that
// JSON always shows are never nil.
func summarizeNode(found *survey.Node) *Node {
	n := &Node{
		Root: found.Root, Name: found.Name, Pods: []Pod{}, Staged: []Staged{}, Loops: []string{},
		Strays: append([]string{}, found.Strays...), Unread: append([]string{}, found.Unread...), survey: found,
	}
	diagnoser := diagnose.New(found, PodList{})
	for _, p := range found.Pods {
		n.Pods = append(n.Pods, summarizePod(diagnoser, p))
	}
	if found.Partial {
		return n
	}
	for _, st := range found.Staged {
		state := diagnose.StateOfStaged(st)
		n.Staged = append(n.Staged, Staged{
			Plugin: st.Plugin, Driver: st.Metadata.Driver, Path: st.Path, Block: st.Block,
			State: summarizeState(state), Reason: state.Reason, Pods: uidsOf(st.Pods),
		})
	}
	for _, l := range found.UntiedLoops {
		n.Loops = append(n.Loops, l.Device)
	}
	return n
}

func summarizePod(diagnoser *diagnose.Diagnoser, p *survey.Pod) Pod {
	pod := Pod{UID: types.UID(p.UID), Namespace: p.Namespace, Name: p.Name, Hostname: p.Hostname, Path: p.Path, Volumes: []Volume{}}
	pod.Processes = slices.Clone(p.Processes)
	for _, v := range p.Volumes {
		state := diagnoser.StateOf(p, v)
		pod.Volumes = append(pod.Volumes, Volume{
			Name: v.Name, Plugin: v.Plugin, Path: v.Path, Block: v.Block, State: summarizeState(state), Reason: state.Reason,
			Driver: v.Metadata.Driver, Staged: v.Staged, SubPaths: slices.Clone(v.SubPaths),
		})
	}
	for _, h := range p.Holds {
		pod.Holds = append(pod.Holds, Hold{Volume: h.Volume, Path: h.Path, Asked: h.Asked})
	}
	for _, o := range diagnoser.Obstacles(p) {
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

func summarizeState(state diagnose.State) State {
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
