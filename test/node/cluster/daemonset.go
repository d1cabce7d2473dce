package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const (
	systemPods    = "/api/v1/namespaces/kube-system/pods"
	systemDaemons = "/apis/apps/v1/namespaces/kube-system/daemonsets"
)

var collections = map[string]string{
	"ServiceAccount":                   "/api/v1/namespaces/kube-system/serviceaccounts",
	"ClusterRole":                      "/apis/rbac.authorization.k8s.io/v1/clusterroles",
	"ClusterRoleBinding":               "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
	"ValidatingAdmissionPolicy":        "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
	"ValidatingAdmissionPolicyBinding": "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
	"DaemonSet":                        systemDaemons,
}

// apply creates the objects of a manifest in kube-system.
func (n *Node) apply(manifest string) error {
	for document := range strings.SplitSeq(strings.TrimPrefix(manifest, "---\n"), "\n---\n") {
		var header metav1.TypeMeta
		if err := yaml.Unmarshal([]byte(document), &header); err != nil {
			return err
		}
		if _, err := n.API.request(http.MethodPost, collections[header.Kind], "application/yaml", []byte(document)); err != nil {
			return fmt.Errorf("create a %s: %w", header.Kind, err)
		}
	}
	return nil
}

// DaemonSetControllers are all that a DaemonSet needs.
const DaemonSetControllers = "daemonset,root-ca-cert-publisher"

// WithControllers runs the named controllers, and the scheduler if asked, only while work lasts.
// Even idle ones cost the emulator much.
func WithControllers(controllers string, scheduler bool, work func() error) error {
	commands := [][]string{{"kube-controller-manager", "--controllers=" + controllers, "--root-ca-file=" + certFile}}
	if scheduler {
		commands = append(commands, []string{"kube-scheduler"})
	}
	var started []*service
	for _, command := range commands {
		s, err := unit{command[0], []string{frugalGo}}.start(append(command, "--kubeconfig="+Kubeconfig, "--leader-elect=false", "--secure-port=0")...)
		if err != nil {
			return err
		}
		started = append(started, s)
	}
	err := work()
	for _, s := range started {
		err = errors.Join(err, s.stop())
	}
	return err
}

// daemonPod fails unless the DaemonSet has exactly one.
func (n *Node) daemonPod(name string) (*corev1.Pod, error) {
	pods, err := Get[corev1.PodList](n.API, systemPods+"?labelSelector=app.kubernetes.io/name%3D"+name)
	if err != nil {
		return nil, err
	}
	if len(pods.Items) != 1 {
		return nil, fmt.Errorf("%s has %d pods", name, len(pods.Items))
	}
	return &pods.Items[0], nil
}
