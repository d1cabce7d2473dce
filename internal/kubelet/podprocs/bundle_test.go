package podprocs

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func TestConfiguredMountsAreReadFromTheRuntimesBundle(t *testing.T) {
	id, other := strings.Repeat("a1", 32), strings.Repeat("b2", 32)
	config := &fstest.MapFile{Data: []byte(`{"mounts":[{"destination":"/data/"},{"destination":"data/cache"}]}`)}
	for name, c := range map[string]struct{ file, cgroup string }{
		"containerd":            {"run/containerd/io.containerd.runtime.v2.task/k8s.io/" + id + "/config.json", "0::/kubepods/pod1/" + id},
		"k3s":                   {"run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/" + id + "/config.json", "0::/k.slice/cri-containerd-" + id + ".scope"},
		"CRI-O":                 {"run/containers/storage/overlay-containers/" + id + "/userdata/config.json", "0::/k.slice/crio-" + id + ".scope/container"},
		"a node in a container": {"run/containerd/io.containerd.runtime.v2.task/k8s.io/" + id + "/config.json", "0::/docker/" + other + "/kubepods/pod1/" + id},
	} {
		node := fstest.MapFS{c.file: config}
		assert.Equal(t, []string{"/data", "/data/cache"}, configuredMounts(node, c.cgroup+"\n"), name)
		assert.Nil(t, configuredMounts(node, "0::/kubepods/pod1/"+other+"\n"), name)
	}
}
