package cluster

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/unstick/unstick/test/node/report"
)

// Programs says where the host has what a guest runs.
type Programs struct{ Build, Kubelets, ControlPlane string }

// AddFlags lets a command's flags fill p.
func (p *Programs) AddFlags() {
	flag.StringVar(&p.Build, "build", "_build/node", "`directory` of the guest's image, its programs and the logs")
	flag.StringVar(&p.Kubelets, "kubelets", "", "`directory` that holds stock/kubelet and unstick/kubelet")
	flag.StringVar(&p.ControlPlane, "control-plane", "", "`directory` that holds static builds of etcd and the control plane")
}

// Files maps names under guest.Dir to the host's files that a node needs for these columns. init is the guest's job.
func (p Programs) Files(init string, columns ...report.Kubelet) map[string]string {
	files := map[string]string{"init": filepath.Join(p.Build, "bin", init)}
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		files["bin/"+name] = filepath.Join(p.ControlPlane, name)
	}
	for _, column := range columns {
		files[kubeletProgram(column)] = filepath.Join(p.Kubelets, string(column.Build()), "kubelet")
		if column == report.Agent {
			files[agentImage], files[agentManifest] = filepath.Join(p.Build, agentImage), filepath.Join(p.Build, agentManifest)
		}
	}
	return files
}

// CheckFiles finds a missing program before any slow step begins.
func CheckFiles(files map[string]string) error {
	for _, path := range files {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("%w (the make target builds it)", err)
		}
	}
	return nil
}
