package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/unstick/unstick/test/node/guest"
)

// What make image and helm template give, under guest.Dir.
const (
	AgentImage    = "agent.tar"
	AgentManifest = "agent.yaml"
)

const (
	agentName     = "unstick-agent"
	systemPods    = "/api/v1/namespaces/kube-system/pods"
	agentsDaemons = "/apis/apps/v1/namespaces/kube-system/daemonsets"
)

var collections = map[string]string{
	"ServiceAccount":                   "/api/v1/namespaces/kube-system/serviceaccounts",
	"ClusterRole":                      "/apis/rbac.authorization.k8s.io/v1/clusterroles",
	"ClusterRoleBinding":               "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
	"ValidatingAdmissionPolicy":        "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
	"ValidatingAdmissionPolicyBinding": "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
	"DaemonSet":                        agentsDaemons,
}

// InstallAgent has the real controller and scheduler start the agent's pod. After a reboot the kubelet does that alone.
func (n *Node) InstallAgent() error {
	manifest, err := os.ReadFile(filepath.Join(guest.Dir, AgentManifest))
	if err := errors.Join(err, importImage(filepath.Join(guest.Dir, AgentImage))); err != nil {
		return err
	}
	for document := range strings.SplitSeq(strings.TrimPrefix(string(manifest), "---\n"), "\n---\n") {
		var header metav1.TypeMeta
		if err := yaml.Unmarshal([]byte(document), &header); err != nil {
			return err
		}
		if _, err := n.API.request(http.MethodPost, collections[header.Kind], "application/yaml", []byte(document)); err != nil {
			return fmt.Errorf("create the agent's %s: %w", header.Kind, err)
		}
	}
	return n.withControllers(func() error { return n.awaitAgent("") })
}

// withControllers runs them only while they are needed, since even idle ones cost the emulator much.
func (n *Node) withControllers(work func() error) error {
	common := []string{"--kubeconfig=" + configDir + "/kubeconfig", "--leader-elect=false", "--secure-port=0"}
	manager, err := start("kube-controller-manager", "kube-controller-manager",
		append(common, "--controllers=daemonset,root-ca-cert-publisher", "--root-ca-file="+certFile)...)
	if err != nil {
		return err
	}
	scheduler, err := start("kube-scheduler", "kube-scheduler", common...)
	if err != nil {
		return err
	}
	return errors.Join(work(), manager.stop(), scheduler.stop())
}

// agentPod fails unless there is exactly one.
func (n *Node) agentPod() (*corev1.Pod, error) {
	pods, err := Get[corev1.PodList](n.API, systemPods)
	if err != nil {
		return nil, err
	}
	if len(pods.Items) != 1 {
		return nil, fmt.Errorf("the agent has %d pods", len(pods.Items))
	}
	return &pods.Items[0], nil
}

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
	if err := n.API.Patch(agentsDaemons+"/"+agentName, `{"spec": {"template": {"metadata": {"annotations": {"upgraded": "true"}}}}}`); err != nil {
		return err
	}
	return n.withControllers(func() error {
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

// AgentEvents returns what the agent has said in the default namespace, which is also where a node's Events are.
func (n *Node) AgentEvents() ([]corev1.Event, error) {
	events, err := Get[corev1.EventList](n.API, Namespace+"/events?fieldSelector=source="+agentName)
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
