package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	corev1 "k8s.io/api/core/v1"

	"github.com/unstick/unstick/test/node/guest"
)

// What make image and helm template give, under guest.Dir.
const (
	agentImage    = "agent.tar"
	agentManifest = "agent.yaml"
)

const agentName = "unstick-agent"

// InstallAgent needs DaemonSetControllers and the scheduler. After a reboot the kubelet starts the agent alone.
func (n *Node) InstallAgent() error {
	manifest, err := os.ReadFile(filepath.Join(guest.Dir, agentManifest))
	if err != nil {
		return err
	}
	if err := n.apply(string(manifest)); err != nil {
		return err
	}
	return n.awaitAgent("")
}

func (n *Node) agentPod() (*corev1.Pod, error) { return n.daemonPod(agentName) }

func (n *Node) awaitAgent(otherThan string) error {
	return Await("the agent", func() error {
		pod, err := n.agentPod()
		if err != nil {
			return err
		}
		if all := pod.Status.ContainerStatuses; pod.Name == otherThan || len(all) == 0 || !all[0].Ready {
			return fmt.Errorf("pod %s is not ready: %+v", pod.Name, all)
		}
		return nil
	})
}

// KillAgent leaves it to the kubelet to start the agent again.
func KillAgent() error { return guest.Run("pkill", "--signal=KILL", "--full", "^/"+agentName) }

// UpgradeAgent replaces the agent's pod, and calls meanwhile as soon as the old one is being deleted.
func (n *Node) UpgradeAgent(meanwhile func() error) error {
	old, err := n.agentPod()
	if err != nil {
		return err
	}
	if err := n.API.Patch(systemDaemons+"/"+agentName, `{"spec": {"template": {"metadata": {"annotations": {"upgraded": "true"}}}}}`); err != nil {
		return err
	}
	return WithControllers(DaemonSetControllers, true, func() error {
		err := Await("the upgrade to begin", func() error {
			if pod, err := n.agentPod(); err == nil && pod.Name == old.Name && pod.DeletionTimestamp == nil {
				return errors.New("it has not")
			}
			return nil
		})
		return errors.Join(err, meanwhile(), n.awaitAgent(old.Name))
	})
}

// UninstallAgent returns when the agent has gone. It deletes the pod as the garbage collector would.
func (n *Node) UninstallAgent() error {
	pod, err := n.agentPod()
	if err != nil {
		return err
	}
	for _, collection := range collections {
		err = errors.Join(err, n.API.Delete(collection+"/"+agentName))
	}
	return errors.Join(err, n.API.Delete(systemPods+"/"+pod.Name), Await("the agent to go", func() error {
		if _, err := n.API.Raw(systemPods + "/" + pod.Name); !errors.Is(err, ErrNotFound) {
			return errors.Join(errors.New("it is still there"), err)
		}
		return nil
	}))
}

// AsAgent returns a client with the running agent's own token.
func (n *Node) AsAgent() (*API, error) {
	pod, err := n.agentPod()
	if err != nil {
		return nil, err
	}
	token, err := os.ReadFile(filepath.Join(Root, "pods", string(pod.UID), "volumes/kubernetes.io~projected", pod.Spec.Volumes[0].Name, "token"))
	return &API{client: n.API.client, token: string(token)}, err
}

// AgentEvents returns what the agent has said in any namespace.
func (n *Node) AgentEvents() ([]corev1.Event, error) {
	events, err := Get[corev1.EventList](n.API, "/api/v1/events?fieldSelector=source="+agentName)
	if err != nil {
		return nil, err
	}
	return events.Items, nil
}

// WithoutAPIServer runs work while the API server answers nothing.
func (n *Node) WithoutAPIServer(work func() error) error {
	if err := n.apiserver.process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	return errors.Join(work(), n.apiserver.process.Signal(syscall.SIGCONT))
}
