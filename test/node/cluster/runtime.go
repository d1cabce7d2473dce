package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/unstick/unstick/test/node/guest"
)

const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + BusyboxImage + `"
  disable_apparmor = true
  enable_selinux = true
  cni.bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {SystemdCgroup = true, BinaryName = %q}
`

// The bridge leads to the node and nowhere else.
const cniConfig = `{"cniVersion": "0.4.0", "name": "pods", "type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
	"ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "dataDir": "/run/cni/networks"}}`

// With these settings of containerd's own unit file, systemd leaves the containers to it.
var containerd = unit{"containerd", []string{"Delegate=yes", "KillMode=process", "TasksMax=infinity", frugalGo}}

func (n *Node) startRuntime() error {
	err := errors.Join(
		WriteFile("/etc/containerd/config.toml", fmt.Sprintf(containerdConfig, cmp.Or(n.options.Runtime, "runc"))),
		WriteFile("/etc/cni/net.d/pods.conf", cniConfig),
	)
	if err != nil {
		return err
	}
	runtime, err := containerd.start(inKubeletNamespace("containerd")...)
	if err != nil {
		return err
	}
	err = runtime.await(func() error {
		_, err := os.Stat("/run/containerd/containerd.sock")
		return err
	})
	if err != nil || n.options.Rebooted {
		return err
	}
	for _, image := range append([]Image{{Names: []string{BusyboxImage}, Cmd: Sleep}}, n.options.Images...) {
		if err := image.Import(); err != nil {
			return err
		}
	}
	if n.options.Agent {
		return importArchive(guest.Dir + "/" + agentImage)
	}
	return nil
}
