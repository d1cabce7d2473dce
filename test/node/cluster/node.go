// Package cluster runs a one-node Kubernetes cluster inside the guest. A scheduler
// and a controller manager run only for the agent's DaemonSet: other pods name
// their node, and claims are created bound.
package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/version"

	"github.com/unstick/unstick/test/node/guest"
)

const (
	// Name is the node's name.
	Name = "node"
	// Root is the kubelet's root directory.
	Root = "/var/lib/kubelet"
	// Manifests holds the static pods.
	Manifests = configDir + "/manifests"

	configDir = "/etc/kubernetes"
	nodePath  = "/api/v1/nodes/" + Name
	// Kubernetes refuses a loopback address for a node, so lo gets one that is reserved for examples.
	address       = "192.0.2.1"
	unusedAddress = "192.0.2.2"
)

// Node is the guest's services.
type Node struct {
	API *API

	apiserver, kubelet *service

	driversLock sync.Mutex
	drivers     map[Driver]*service
}

// Start brings up all but the kubelet and the CSI driver. After a reboot it
// finds the cluster as it was.
func Start(rbac bool) (*Node, error) {
	if err := guest.Run("ip", "address", "add", address+"/32", "dev", "lo"); err != nil {
		return nil, err
	}
	// The first rule makes the kernel patch its packet path. Under traffic, QEMU 7.2 can then go on running the
	// breakpoint that the patching left there for a moment, and the guest locks up.
	if err := CutOff(unusedAddress); err != nil {
		return nil, err
	}
	var (
		n    Node
		errs [3]error
		wg   sync.WaitGroup
	)
	wg.Go(func() { errs[0] = n.startControlPlane(rbac) })
	wg.Go(func() { errs[1] = startRuntime() })
	wg.Go(func() { errs[2] = startNFS() })
	wg.Wait()
	return &n, errors.Join(errs[:]...)
}

// Versions names what is running, as the cluster itself reports it.
func (n *Node) Versions() (string, error) {
	node, err := Get[corev1.Node](n.API, nodePath)
	if err != nil {
		return "", err
	}
	server, err := Get[version.Info](n.API, "/version")
	if err != nil {
		return "", err
	}
	info := node.Status.NodeInfo
	return fmt.Sprintf("kubelet %s, kube-apiserver %s, %s, Linux %s",
		info.KubeletVersion, server.GitVersion, info.ContainerRuntimeVersion, info.KernelVersion), nil
}

// WriteFile creates a file and the directories above it.
func WriteFile(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o644)
}
