package heal_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/mount/heal"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestASubPathIsNeitherFollowedNorMade(t *testing.T) {
	for reason, plant := range map[string]func(r *rig){
		"through a symlink":  func(r *rig) { r.Symlink(r.HostDir("deep/shadow"), r.files, "sub") },
		"sub/deep leads":     func(r *rig) { r.Symlink("..", r.files, "sub/deep") },
		"no such file":       func(*rig) {},
		"into another mount": func(r *rig) { r.Mkdir(r.Tmpfs(r.staged, "sub"), "deep") },
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRig(t)
			r.Mkdir(r.files, "sub/deep")
			app := r.run(mount{Source: r.subPath("sub/deep", "0"), Path: "/part"})
			r.restage()
			r.Must(os.RemoveAll(filepath.Join(r.files, "sub")))
			plant(r)

			r.requireRefused(app, "/part", reason)
			if reason == "no such file" {
				require.NoDirExists(t, filepath.Join(r.files, "sub"))
			}
		})
	}
}

func TestAContainerThatMovesItsMountPointMisleadsNobody(t *testing.T) {
	r := newRig(t)
	app := r.run(mount{Source: r.published, Path: "/srv/data"})
	r.restage()
	elsewhere := r.HostDir("data/shadow")
	r.Must(os.Rename(app.Path("/srv"), app.Path("/moved")))
	r.Symlink(elsewhere, app.Path("/srv"))

	r.healAll()

	require.Equal(t, "all rows", app.Read("/moved/data/rows"))
	require.Empty(t, r.Mounts(elsewhere))
}

func TestAMountThatIsNotDeadStays(t *testing.T) {
	for name, server := range map[string]scratchnode.Server{"slow": {Delay: time.Minute}, "failing": {Errno: unix.EIO}} {
		t.Run(name, func(t *testing.T) {
			r, current := newQuickRig(t)
			app := r.run(mount{Source: r.published, Path: "/data"})
			current().Become(server)
			r.kill = func() {}
			r.restage()
			before := app.Mounts("/data")

			result := r.healWithin(soon(t))
			require.Empty(t, result.Healed)
			require.True(t, result.Waiting)

			// Nor does the container's copy go when a driver replaces the published path.
			err := heal.Around(soon(t), engine.Default(), r.published, r.runtime(), func() error {
				r.republish()
				return nil
			})
			require.ErrorContains(t, err, "/data in container app (it is not known to be dead")
			require.Equal(t, before, app.Mounts("/data"))
		})
	}
}

func TestOnlyTheVolumeItselfIsASource(t *testing.T) {
	for name, stage := range map[string]func(r *rig){
		"a bare directory": func(*rig) {},
		"another type":     func(r *rig) { r.Tmpfs(r.staged) },
		"other files":      func(r *rig) { r.Bindfs(r.HostDir("rows"), r.staged) },
		"a dead daemon":    func(r *rig) { r.Bindfs(r.files, r.staged).Stop() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			app := r.run(mount{Source: r.published, Path: "/data"})
			r.serve = func() { stage(r) }
			r.restage()

			require.Empty(t, r.heal().Healed)
			require.Equal(t, dead, app.Read("/data/rows"))
		})
	}
}

func TestABidirectionalMountStays(t *testing.T) {
	r, _ := newQuickRig(t)
	app := r.run(mount{Source: r.published, Path: "/data", Propagation: unix.MS_SHARED})
	r.restage()
	r.requireRefused(app, "/data", "Bidirectional")
}

func TestAMountWithAnIdmappedOneInsideStays(t *testing.T) {
	r := newRig(t)
	users := r.StartIn(unix.CLONE_NEWUSER, "hold", string(scratchnode.Here), string(scratchnode.Nothing), "")
	mapping, err := os.Open("/proc/" + strconv.Itoa(users.PID) + "/ns/user")
	require.NoError(t, err)
	defer mapping.Close()
	tree, err := unix.OpenTree(unix.AT_FDCWD, r.PodVolume(r.pod, "empty-dir", "cache"), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(tree) //nolint:errcheck // nothing was written
	if unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(mapping.Fd())}) != nil {
		t.Skip("a tmpfs can be idmapped from Linux 6.3")
	}
	mapped := r.Mkdir(r.Host, "mapped")
	r.Must(unix.MoveMount(tree, "", unix.AT_FDCWD, mapped, unix.MOVE_MOUNT_F_EMPTY_PATH))
	app := r.run(mount{Source: r.published, Path: "/data"}, mount{Source: mapped, Path: "/data/cache"})
	r.restage()

	r.requireRefused(app, "/data", "/data/cache is idmapped")
}

func TestAStackOnTheNodeStays(t *testing.T) {
	r, _ := newQuickRig(t)
	r.Propagate(unix.MS_PRIVATE, r.published)
	r.Bind(r.staged, r.published)
	r.restage()
	before := r.Mounts(r.Base)

	require.ErrorContains(t, r.heal().Left[0].Reason, "other mounts beneath it")
	require.Equal(t, before, r.Mounts(r.Base))
}

func TestAReplacementThatWasCutShort(t *testing.T) {
	// A healer was killed after it had put a new mount, with these attributes, beneath the dead one.
	build := func(t *testing.T, dir string, attributes unix.MountAttr) *rig {
		if stacks() {
			t.Skip("the test needs MOVE_MOUNT_BENEATH")
		}
		r, _ := newQuickRig(t)
		r.Must(unix.MountSetattr(unix.AT_FDCWD, r.published, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
		r.restage()
		tree, err := unix.OpenTree(unix.AT_FDCWD, filepath.Join(r.staged, dir), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		require.NoError(t, err)
		defer unix.Close(tree) //nolint:errcheck // nothing was written
		r.Must(unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attributes))
		r.Must(unix.MoveMount(tree, "", unix.AT_FDCWD, r.published, unix.MOVE_MOUNT_F_EMPTY_PATH|features.MoveMountBeneath))
		require.Len(t, r.Mounts(r.published), 2)
		return r
	}
	successor := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_SLAVE}
	t.Run("is finished", func(t *testing.T) {
		r := build(t, "", successor)
		r.healAll()
		require.Len(t, r.Mounts(r.published), 1)
		require.DirExists(t, filepath.Join(r.published, "dir"))
	})
	for name, lower := range map[string]struct {
		dir        string
		attributes unix.MountAttr
	}{
		"is writable":             {attributes: unix.MountAttr{Propagation: unix.MS_SLAVE}},
		"has a peer":              {attributes: unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}},
		"shows another directory": {dir: "dir", attributes: successor},
	} {
		t.Run("is not assumed if the lower mount "+name, func(t *testing.T) {
			r := build(t, lower.dir, lower.attributes)
			require.ErrorContains(t, r.heal().Left[0].Reason, "other mounts beneath it")
			require.Len(t, r.Mounts(r.published), 2)
		})
	}
}

func TestAfterADriverHasReplacedThePublishedPathItself(t *testing.T) {
	declared := map[string][]heal.Declared{"app": {{Point: "/data", Persistent: true}, {Point: "/host"}}}
	build := func(t *testing.T) (*rig, *scratchnode.Container) {
		r, _ := newQuickRig(t)
		// The host's own mount has the same type and name as the volume.
		hosts := r.HealthyFUSE(r.Host, "bucket")
		app := r.run(mount{Source: r.published, Path: "/data"}, mount{Source: hosts.Path, Path: "/host"})
		hosts.Kill()
		r.restage()
		r.republish()
		return r, app
	}
	t.Run("the spec tells the volume from a hostPath", func(t *testing.T) {
		r, app := build(t)
		r.declared = declared
		require.Equal(t, []heal.Copy{{Volume: "pv", Container: "app", Path: "/data"}}, r.healAll().Healed)
		require.DirExists(t, app.Path("/data/dir"))
		require.Equal(t, dead, app.Read("/host/dir"))
	})
	t.Run("without the spec it is no guess", func(t *testing.T) {
		r, app := build(t)
		r.requireRefused(app, "/data", "which volume it was")
	})
	t.Run("nor in a user namespace, whose root can make such a mount", func(t *testing.T) {
		r, _ := newQuickRig(t)
		r.declared = declared
		app := r.runWorkload(scratchnode.Workload{Name: "app", OwnUsers: true, Mounts: []mount{{Source: r.published, Path: "/data"}}})
		r.restage()
		r.republish()
		r.requireRefused(app, "/data", "which volume it was")
	})
	t.Run("nor between two volumes", func(t *testing.T) {
		r, app := build(t)
		r.declared = declared
		r.HealthyFUSE(r.CSIVolume(r.pod, "second"))
		r.requireRefused(app, "/data", "any of several volumes")
	})
}
