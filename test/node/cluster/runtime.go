package cluster

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"testing/fstest"

	"github.com/unstick/unstick/test/node/guest"
)

// Image holds a static busybox and nothing else. It is also the sandbox's image.
const Image = "localhost/busybox:rig"

const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + Image + `"
  disable_apparmor = true
`

// Pods use the host's network, but a node is not Ready until it has some CNI configuration.
const cniConfig = `{"cniVersion": "0.3.1", "name": "none", "type": "loopback"}`

func startRuntime() error {
	const archive = "/run/image.tar"
	image, err := imageArchive()
	if err != nil {
		return fmt.Errorf("build the container image: %w", err)
	}
	err = errors.Join(
		os.WriteFile(archive, image, 0o644),
		WriteFile("/etc/containerd/config.toml", containerdConfig),
		WriteFile("/etc/cni/net.d/none.conf", cniConfig),
	)
	if err != nil {
		return err
	}
	containerd, err := start("containerd", "containerd")
	if err != nil {
		return err
	}
	return containerd.await(func() error {
		if _, err := os.Stat("/run/containerd/containerd.sock"); err != nil {
			return err
		}
		return importImage(archive)
	})
}

func importImage(archive string) error {
	return guest.Run("ctr", "--namespace=k8s.io", "images", "import", archive)
}

// imageArchive returns Image in the format of "docker save".
func imageArchive() ([]byte, error) {
	busybox, err := os.ReadFile("/bin/busybox")
	if err != nil {
		return nil, err
	}
	// Debian's busybox runs its own applets from its shell, so it needs no other name.
	layer, err := tarOf(fstest.MapFS{"bin/sh": {Data: busybox, Mode: 0o755}})
	if err != nil {
		return nil, err
	}
	config := fmt.Appendf(nil, `{"architecture": "amd64", "os": "linux",
		"config": {"Cmd": ["/bin/sh", "-c", "exec sleep 1000000"]},
		"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, sha256.Sum256(layer))
	return tarOf(fstest.MapFS{
		"layer.tar":     {Data: layer},
		"config.json":   {Data: config},
		"manifest.json": {Data: []byte(`[{"Config": "config.json", "RepoTags": ["` + Image + `"], "Layers": ["layer.tar"]}]`)},
	})
}

func tarOf(files fstest.MapFS) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	err := errors.Join(w.AddFS(files), w.Close())
	return archive.Bytes(), err
}
