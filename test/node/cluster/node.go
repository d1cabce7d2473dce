// Package cluster runs a one-node Kubernetes cluster inside the guest, as units of its systemd.
// The controller manager and the scheduler run only while a caller asks for them.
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

	// Kubeconfig has an administrator's token.
	Kubeconfig = configDir + "/kubeconfig"

	configDir = "/etc/kubernetes"
	nodePath  = "/api/v1/nodes/" + Name
	// Kubernetes refuses a loopback address for a node, so lo gets one that is reserved for examples.
	address       = "192.0.2.1"
	unusedAddress = "192.0.2.2"
	// There is no kube-proxy. Pods reach the API server because lo has the address of its Service too.
	serviceAddress = "10.96.0.1"
)

// Options are the ways in which nodes differ.
type Options struct {
	// Agent prepares for InstallAgent: the runtime gets its image, and the API server checks rights.
	Agent bool
	// Runtime is the program that containerd runs containers with. The default is runc.
	Runtime string
	// Images are imported beside BusyboxImage.
	Images []Image
	// Rebooted says that an earlier boot has imported them.
	Rebooted bool
}

// Node is the guest's services.
type Node struct {
	API *API

	options            Options
	apiserver, kubelet *service

	driversLock sync.Mutex
	drivers     map[Driver]*service
}

// Start brings up etcd, the API server and the runtime. After a reboot it finds the cluster as it was.
func Start(options Options) (*Node, error) {
	// A process that is woken waits for its turn, since each switch between processes empties QEMU's caches.
	if err := os.WriteFile("/sys/kernel/debug/sched/features", []byte("NO_WAKEUP_PREEMPTION"), 0); err != nil {
		return nil, err
	}
	for _, own := range []string{address, serviceAddress} {
		if err := guest.Run("ip", "address", "add", own+"/32", "dev", "lo"); err != nil {
			return nil, err
		}
	}
	// The first rule makes the kernel patch its packet path. Under traffic, QEMU 7.2 can then go on running the
	// breakpoint that the patching left there for a moment, and the guest locks up.
	if err := CutOff(unusedAddress); err != nil {
		return nil, err
	}
	var (
		n    = Node{options: options}
		errs [2]error
		wg   sync.WaitGroup
	)
	wg.Go(func() { errs[0] = n.startControlPlane() })
	wg.Go(func() { errs[1] = n.startRuntime() })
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
	versions := fmt.Sprintf("kubelet %s, kube-apiserver %s, %s, Linux %s",
		info.KubeletVersion, server.GitVersion, info.ContainerRuntimeVersion, info.KernelVersion)
	if guest.Enforcing() {
		versions += ", SELinux enforcing"
	}
	return versions, nil
}

// WriteFile creates a file and the directories above it.
func WriteFile(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o644)
}
