package subpath_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// CSI migration names an inline volume after what the pod's author wrote, and the kubelet does not escape that.
var migratedNames = map[string]string{
	"Azure disk":       "/subscriptions/0/resourceGroups/g/providers/Microsoft.Compute/disks/d",
	"Azure blob":       "https://account.blob.core.windows.net/vhds/d.vhd",
	"Azure file":       "#account#share#data#default",
	"vSphere":          "csi.vsphere.vmware.com-[datastore1] volumes/d.vmdk",
	"vSphere, with ..": "csi.vsphere.vmware.com-[datastore1] a/b/../d.vmdk/",
}

func TestCleanOfAMigratedVolumeWithoutSubPathsSucceeds(t *testing.T) {
	p := newPod(t)
	for _, name := range migratedNames {
		assert.NoError(t, p.CleanSubPaths(p.dir, name))
	}
	other := p.prepare("sub")
	for _, name := range migratedNames {
		assert.NoError(t, p.CleanSubPaths(p.dir, name))
	}
	p.RequireMounted(1, other)
}

func TestAMigratedVolumeHasSubPaths(t *testing.T) {
	for kind, name := range migratedNames {
		t.Run(kind, func(t *testing.T) {
			p := newPod(t)
			var targets []string
			for _, volume := range []string{name, name + "2"} {
				request := p.request("sub")
				request.VolumeName = volume
				target, _, err := p.PrepareSafeSubpath(request)
				require.NoError(t, err)
				require.Equal(t, filepath.Join(p.dir, "volume-subpaths", volume, "app", "0"), target)
				targets = append(targets, target)
			}

			require.NoError(t, p.CleanSubPaths(p.dir, name+"2"))
			p.RequireGone(targets[1])
			p.RequireMounted(1, targets[0])
			require.NoError(t, p.CleanSubPaths(p.dir, name))

			p.RequireGone(filepath.Join(p.dir, "volume-subpaths"))
			p.RequireIntact(p.volume)
		})
	}
}

func TestANameThatLeadsOutKeepsNoPodAndRemovesNothing(t *testing.T) {
	p := newPod(t)

	assert.NoError(t, p.CleanSubPaths(p.dir, "[datastore1] a/../../d.vmdk"))
	assert.NoError(t, p.CleanSubPaths(p.dir, ""))
	assert.ErrorContains(t, p.CleanSubPaths(p.dir, "[datastore1] a/../../volumes"), "not valid")

	p.RequireMounted(1, p.volume)
	p.RequireIntact(p.volume)
}

func TestCleanFollowsNoSymlinkWithinAName(t *testing.T) {
	p := newPod(t)
	host := p.HostDir("disks/d/app/0")
	p.Symlink(host, p.dir, "volume-subpaths", "subscriptions")

	require.NoError(t, p.CleanSubPaths(p.dir, "/subscriptions/disks/d"))

	p.RequireIntact(host)
}

// The API accepts a relative hostPath, which the kubelet takes from its working directory.
func TestAVolumePathMayBeRelative(t *testing.T) {
	p := newPod(t)
	t.Chdir(filepath.Dir(p.volume))
	request := p.request("new")
	request.VolumePath, request.Path = "data", "data/new"

	require.NoError(t, p.SafeMakeDir("new", "data", 0o755))
	target, _, err := p.PrepareSafeSubpath(request)

	require.NoError(t, err)
	requireSameFile(t, filepath.Join(p.volume, "new"), target)
}
