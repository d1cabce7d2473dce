package podprocs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCgroupOf(t *testing.T) {
	root := t.TempDir()
	for _, dir := range []string{
		"kubepods/burstable/poda-1/app", "kubepods.slice/kubepods-podb_2.slice/app", "custom/podc-3",
		"kubepods/poda-0/delegated/podd-4", "system.slice/kubepods-pode_5.slice:cri-containerd:app",
	} {
		require.NoError(t, os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	for uid, want := range map[string]string{
		"a-1": root + "/kubepods/burstable/poda-1", "b-2": root + "/kubepods.slice/kubepods-podb_2.slice", "c-3": root + "/custom/podc-3",
		// Another pod can name its own cgroups, and one container's is not the whole pod's.
		"d-4": "", "e-5": "",
	} {
		require.Equal(t, want, cgroupOf(uid, root), uid)
	}
}
