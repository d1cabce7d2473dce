package cluster

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"

	"github.com/unstick/unstick/test/node/guest"
	"github.com/unstick/unstick/test/node/report"
)

// Statistics are gathered every 10 s instead of every minute, so that a test
// need not wait long for the kubelet to be blocked in a hung volume.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
volumeStatsAggPeriod: 10s
cgroupDriver: systemd
makeIPTablesUtilChains: false
resolvConf: ""
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
staticPodPath: ` + Manifests + `
tlsCertFile: ` + certFile + `
tlsPrivateKeyFile: ` + keyFile + `
`

// kubeletProgram returns a build's path under guest.Dir. Each is named kubelet,
// which is how the agent finds its process.
func kubeletProgram(build report.Kubelet) string {
	return "kubelets/" + string(build.Build()) + "/kubelet"
}

// StartKubelet runs one of the two builds, with the same flags for both.
func (n *Node) StartKubelet(build report.Kubelet) error {
	err := errors.Join(
		os.MkdirAll(Manifests, 0o755),
		WriteFile(configDir+"/kubelet.yaml", kubeletConfig),
	)
	if err != nil {
		return err
	}
	n.kubelet, err = unit{"kubelet", []string{"TasksMax=infinity"}}.start(inKubeletNamespace(filepath.Join(guest.Dir, kubeletProgram(build)),
		"--v=2", "--root-dir="+Root, "--node-ip="+address, "--config="+configDir+"/kubelet.yaml", "--kubeconfig="+Kubeconfig)...)
	if err != nil {
		return err
	}
	return n.kubelet.await(func() error {
		// The node's status may be the last kubelet's, so ask this one as well.
		response, err := http.Get("http://127.0.0.1:10248/healthz")
		if err != nil {
			return err
		}
		return errors.Join(response.Body.Close(), n.ready())
	})
}

// StopKubelet leaves the containers running.
func (n *Node) StopKubelet() error { return n.kubelet.stop() }

// KubeletLog returns what every kubelet on this machine has logged.
func KubeletLog() (string, error) {
	log, err := os.ReadFile(logPath("kubelet"))
	return string(log), err
}

func (n *Node) ready() error {
	node, err := Get[corev1.Node](n.API, nodePath)
	if err != nil {
		return err
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			return nil
		}
	}
	return errors.New("the node is not Ready")
}
