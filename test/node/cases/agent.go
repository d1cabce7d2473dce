package cases

import (
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/unstick/unstick/test/node/cluster"
	"github.com/unstick/unstick/test/node/kernel"
)

// The cases of the agent's own.

// bindOnce is a pod that is not restarted, with a host's directory bound in its emptyDir.
func (t *trial) bindOnce() *pod {
	p := t.newPod().emptyDir().hostPath("same").mounts("mkdir /scratch/same", "mount --bind /same /scratch/same")
	p.restart, p.pause = corev1.RestartPolicyNever, 2
	return p
}

func heldPod(t *trial) error {
	if err := t.bindOnce().start(); err != nil {
		return err
	}
	return t.checkHeld()
}

func (t *trial) checkHeld() error {
	_, err := os.Stat(t.dir("volume-subpaths/scratch/unstick.hold"))
	return err
}

func bindAndExit(t *trial) error {
	p := t.bindOnce()
	p.commands = append(p.commands, "echo bound >/report/reads", "exit 0")
	if err := p.create(); err != nil {
		return err
	}
	_, err := t.awaitRead(0)
	return err
}

func awaitCompletion(t *trial) error {
	if done, err := t.expectUnmounted(time.Now()); !done {
		return err
	}
	return t.deleteFinished()
}

func completeWithoutAPIServer(t *trial) error {
	cgroup, err := t.containerCgroup()
	if err != nil {
		return err
	}
	err = t.node.WithoutAPIServer(func() error {
		ended, err := t.letExit(cgroup)
		if err == nil {
			_, err = t.expect("emptied", ended, func() (bool, error) {
				exists, err := kernel.Exists(t.inEmptyDir(""))
				return !exists, err
			})
		}
		return err
	})
	return errors.Join(err, t.deleteFinished())
}

// warnAndDelete is for a running pod whose FUSE server has died.
func warnAndDelete(t *trial) error {
	warned, err := t.expect("warned", time.Now(), func() (bool, error) {
		reasons, err := t.warnings()
		return slices.Contains(reasons, "DeadMount"), err
	})
	if !warned {
		return err
	}
	if mounts, err := kernel.Mounts(t.inEmptyDir("bucket")); err != nil {
		return err
	} else if len(mounts) == 0 {
		t.problem("**the running pod lost its mount**")
	}
	return deleteWithin(usualLimit)(t)
}

func killAgentAndDelete(t *trial) error {
	return errors.Join(cluster.KillAgent(), deleteWithin(usualLimit)(t))
}

func upgradeAgentAndDelete(t *trial) error {
	var ended time.Time
	err := t.node.UpgradeAgent(func() (err error) { ended, err = t.deleteAndAwaitExit(); return err })
	if err != nil {
		return err
	}
	return t.awaitGone(ended, usualLimit)
}

// heldBare could make a mount, and has made none.
func heldBare(t *trial) error {
	if err := t.newPod().emptyDir().mounts().start(); err != nil {
		return err
	}
	return t.checkHeld()
}

// heldWithSidecar takes its bind off when it is told to end, as a well-behaved sidecar does.
func heldWithSidecar(t *trial) error {
	if err := t.bindOnce().mounts("trap 'umount /scratch/same; exit 0' TERM").start(); err != nil {
		return err
	}
	return t.checkHeld()
}

func checkNodeAndDelete(t *trial) error {
	return errors.Join(t.checkAgentLeft(), deleteWithin(usualLimit)(t))
}
func checkNodeAndRelease(t *trial) error { return errors.Join(t.checkAgentLeft(), release(t)) }

// checkAgentLeft requires that an uninstall has left neither a hold nor the node's condition.
func (t *trial) checkAgentLeft() error {
	if err := t.checkHeld(); err == nil {
		t.problem("the hold stayed")
	} else if !errors.Is(err, os.ErrNotExist) {
		return err
	}
	node, err := cluster.Get[corev1.Node](t.node.API, "/api/v1/nodes/"+cluster.Name)
	if err == nil && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == "VolumeTeardownStuck" }) {
		t.problem("the node's condition stayed")
	}
	return err
}

func uninstallAgent(s *runner, _ *round) error { return s.node.UninstallAgent() }

func writeAsAgent(t *trial) error {
	const nodes, patch = "/api/v1/nodes", `{"status": {"conditions": [{"type": "Probe", "status": "True"}]}}`
	agent, err := t.node.AsAgent()
	if err := errors.Join(err, cluster.Create(t.node.API, nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "other"}})); err != nil {
		return err
	}
	if err := agent.Patch(nodes+"/"+cluster.Name+"/status", patch); err != nil {
		t.problem("its own node: " + err.Error())
	}
	for what, err := range map[string]error{
		"another node's status":     agent.Patch(nodes+"/other/status", patch),
		"its own node's labels":     agent.Patch(nodes+"/"+cluster.Name+"/status", `{"metadata": {"labels": {"a": "b"}}}`),
		"its own node's finalizers": agent.Patch(nodes+"/"+cluster.Name+"/status", `{"metadata": {"finalizers": ["example.com/a"]}}`),
		"another node's Event": cluster.Create(agent, cluster.Namespace+"/events", &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Name: "other"}, InvolvedObject: corev1.ObjectReference{Kind: "Node", Name: "other"},
			Source: corev1.EventSource{Component: "unstick-agent", Host: "other"},
		}),
	} {
		if err == nil || !strings.Contains(err.Error(), "the agent may") {
			t.problem("the policy did not deny " + what)
		}
	}
	if len(t.Problems) == 0 {
		t.saw("denied")
	}
	return t.node.API.Delete(nodes + "/other")
}

// warnings returns the reasons of the agent's warnings about the pod, or about what it has left on the node.
func (t *trial) warnings() (reasons []string, err error) {
	events, err := t.node.AgentEvents()
	for _, e := range events {
		mentions := func(text string) bool { return strings.Contains(e.Message, text) }
		about := e.InvolvedObject.UID == t.UID || mentions(string(t.UID)) || slices.ContainsFunc(t.Paths, mentions)
		if about && e.Type == corev1.EventTypeWarning && !slices.Contains(reasons, e.Reason) {
			reasons = append(reasons, e.Reason)
		}
	}
	slices.Sort(reasons)
	return reasons, err
}

// explain accepts that a stock kubelet is blocked, if the agent has said so and nothing is lost.
func (t *trial) explain() error {
	if len(t.Problems) == 0 || slices.ContainsFunc(t.Problems, func(problem string) bool { return strings.HasPrefix(problem, "**") }) {
		return nil
	}
	reasons, err := t.warnings()
	if len(reasons) == 0 {
		t.problem("no Event")
		return err
	}
	t.Seen, t.Problems, t.Blocked = slices.Concat(t.Seen, t.Problems), nil, true
	t.saw("Event " + strings.Join(reasons, ", "))
	return nil
}
