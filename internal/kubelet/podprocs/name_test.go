package podprocs_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/kubelet/podprocs"
)

func TestPodsOf(t *testing.T) {
	for cgroup, want := range map[string][]string{
		"/kubepods/pod1a-2b/3c":            {"1a-2b"},
		"/kubepods/besteffort/pod1a-2b/3c": {"1a-2b"},
		"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1a_2b.slice/cri-containerd-3c.scope": {"1a-2b"},
		"/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod1a2b.slice/crio-3c.scope":                 {"1a2b"},
		"/system.slice/containerd.service/kubepods-pod1a_2b.slice:cri-containerd:3c":                         {"1a-2b"},
		"/../../pod1a-2b/3c":                {"1a-2b"},
		"/kubepods/pod1a/3c/kubepods/pod4d": {"1a", "4d"},
		"/kubepods.slice":                   nil,
		"/system.slice/podman.service":      nil,
		"/":                                 nil,
	} {
		require.Equal(t, want, podprocs.PodsOf(cgroup), cgroup)
	}
}
