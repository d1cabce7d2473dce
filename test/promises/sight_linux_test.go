package promises_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

var sights = map[string]sight{
	"sees all": {}, "no hostPID": {OwnPIDs: true}, "no sources": {NoSources: true}, "blind": blind,
}

func TestTheHostKeepsWhatItMountedOverASourceThatTheCallerCannotSee(t *testing.T) {
	for name, s := range sights {
		for _, dir := range []string{"data", "."} {
			t.Run(name+"/"+dir, func(t *testing.T) {
				node := scratchnode.NewNode(t)
				node.Disk(node.Host, "disk")
				source := node.Mkdir(node.Host, "disk", dir)
				path := node.Bind(source, node.MountPoint())
				node.Disk(source)
				node.Fill(source, "file")
				others := node.MountsOutside(path)

				require.Empty(t, newCaller(t, node, s).call(request{Call: "Cleanup", Path: path}))

				node.RequireGone(path)
				assert.Equal(t, others, node.MountsOutside(path))
				node.RequireIntact(source)
			})
		}
	}
}

func TestTheHostKeepsWhatItMountedInsideASourceThatTheCallerCannotSee(t *testing.T) {
	for name, s := range sights {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			node.Disk(node.Host, "disk")
			source := node.Mkdir(node.Host, "disk", "data")
			path := node.Bind(source, node.MountPoint())
			inside := node.Fill(node.Tmpfs(source, "inside"), "file")

			result := newCaller(t, node, s).call(request{Call: "Cleanup", Path: path})

			if s.OwnPIDs {
				assert.Contains(t, result.Error, "hostPID")
			} else {
				require.Empty(t, result)
				node.RequireGone(path)
			}
			node.RequireIntact(inside)
		})
	}
}

// The second bind propagates beneath the host's mount, and an unmount of that layer takes both. A caller that sees
// nothing of the host has the same table as on a node without that mount, and is held to what stock does.
func TestTheHostKeepsWhatCoveredADirectoryBeforeThePodBoundItTwice(t *testing.T) {
	for name, s := range sights {
		t.Run(name, func(t *testing.T) {
			isKeptBy := func(call string) bool {
				node := scratchnode.NewNode(t)
				source := node.HostDir("file")
				cover := node.Fill(node.Tmpfs(source, "covered"), "file")
				bare := filepath.Join(node.Bind(source, node.Host, "view"), "covered")
				path := node.Bind(bare, node.MountPoint())
				node.Bind(bare, path)

				result := newCaller(t, node, s).call(request{Call: call, Path: path})

				if call == "Cleanup" {
					require.Empty(t, result)
					node.RequireGone(path)
				}
				return node.Exists(filepath.Join(cover, "file"))
			}

			assert.True(t, isKeptBy("Cleanup") || s == blind && !isKeptBy("stock"))
		})
	}
}

func TestTheHostsReadOnlyBindOfASourceStaysReadOnly(t *testing.T) {
	for name, c := range map[string]struct {
		sight sight
		// early copies the namespace before the host's remount, which does not propagate.
		early bool
	}{
		"a later copy":                 {sight{}, false},
		"a later copy without hostPID": {sight{OwnPIDs: true}, false},
		"an earlier copy":              {sight{}, true},
		"a copy without the source":    {sight{NoSources: true}, false},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			source := node.HostDir("file")
			path := node.Bind(source, node.MountPoint())
			var driver *caller
			if c.early {
				driver = newCaller(t, node, c.sight)
			}
			node.ReadOnlyBind(source, source)
			if !c.early {
				driver = newCaller(t, node, c.sight)
			}

			require.Empty(t, driver.call(request{Call: "Cleanup", Path: path}))

			node.RequireGone(path)
			assert.ErrorIs(t, os.WriteFile(filepath.Join(source, "new"), nil, 0o600), unix.EROFS)
		})
	}
}

func TestADriverRemovesItsOwnAndItsPredecessorsReadOnlyBind(t *testing.T) {
	for name, hasNeighbour := range map[string]bool{"alone": false, "beside a neighbour": true} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			staged, path, neighbour := node.CSIStaged("pv"), node.MountPoint(), node.MountPoint()
			node.Disk(staged)
			node.Fill(staged, "file")
			publish := request{Call: "bind read-only", Source: staged, Path: path}
			predecessor := newCaller(t, node, blind)
			require.Empty(t, predecessor.call(publish))
			predecessor.Stop()
			driver := newCaller(t, node, blind)
			if hasNeighbour {
				require.Empty(t, driver.call(request{Call: "bind read-only", Source: staged, Path: neighbour}))
			}
			require.Empty(t, driver.call(publish))

			require.Empty(t, driver.call(request{Call: "Cleanup", Path: path}))

			node.RequireGone(path)
			node.RequireIntact(staged)
			if hasNeighbour {
				assert.FileExists(t, filepath.Join(neighbour, "file"))
			} else {
				node.RequireMounted(1, staged)
			}
		})
	}
}

// As when a FUSE driver's server has died, and the driver has mounted its source again.
func TestANewMountOverADeadSourceStaysForTheOtherPods(t *testing.T) {
	node := scratchnode.NewNode(t)
	old := node.HealthyFUSE(node.Host, "bucket")
	path, neighbour := node.Bind(old.Path, node.MountPoint()), node.Bind(old.Path, node.MountPoint())
	old.Kill()
	node.HealthyFUSE(old.Path)
	holder := node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, path)
	driver := newCaller(t, node, blind)

	require.True(t, driver.call(request{Call: "Cleanup", Path: path}).Busy)
	holder.Stop()
	require.Empty(t, driver.call(request{Call: "Cleanup", Path: path}))

	node.RequireGone(path)
	node.RequireMounted(2, old.Path)
	node.RequireMounted(2, neighbour)
}

func TestALockedMountIsNamedAsSuch(t *testing.T) {
	node := scratchnode.NewNode(t)
	dir := node.EmptyDir()
	path := node.Tmpfs(dir, "inherited")
	rootless := newCaller(t, node, sight{OwnUsers: true})

	for call, path := range map[string]string{"Cleanup": path, "Unmount": path, "TearDown": dir} {
		assert.Regexp(t, "locked.*user namespace", rootless.call(request{Call: call, Path: path}).Error, call)
	}

	node.RequireMounted(1, path)
}

func TestAReadOnlyMountOfAWritableDiskIsReadOnlyOnTheNode(t *testing.T) {
	node := scratchnode.NewNode(t)
	device, path := node.Disk(node.MountPoint()), node.MountPoint()

	require.Empty(t, newCaller(t, node, blind).call(request{Call: "mount read-only", Source: device, Path: path}))

	node.RequireMounted(1, path)
	assert.ErrorIs(t, os.WriteFile(filepath.Join(path, "new"), nil, 0o600), unix.EROFS)
}
