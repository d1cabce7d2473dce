package heal_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/mount/heal"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// withSecret starts a container that has a read-only secret inside the volume.
func (r *rig) withSecret(more ...mount) *scratchnode.Container {
	secret := r.Tmpfs(r.PodVolume(r.pod, "secret", "key"))
	r.Write("the token", secret, "token")
	mounts := []mount{{Source: r.published, Path: "/data"}, {Source: secret, Path: "/data/key", Flags: unix.MS_RDONLY}}
	return r.run(append(mounts, more...)...)
}

func TestMountsInsideTheVolumeAreKept(t *testing.T) {
	r := newRig(t)
	cache := r.PodVolume(r.pod, "empty-dir", "cache")
	r.Write("a page", cache, "page")
	app := r.withSecret(mount{Source: cache, Path: "/data/cache"}, mount{Source: r.subPath("sub", "0"), Path: "/data/cache/part"})
	r.restage()

	r.healAll()

	assert.Equal(t, "all rows", app.Read("/data/rows"))
	assert.Equal(t, "the token", app.Read("/data/key/token"))
	assert.Equal(t, "a page", app.Read("/data/cache/page"))
	assert.Equal(t, "some rows", app.Read("/data/cache/part/rows"))
	assert.ErrorIs(t, os.WriteFile(app.Path("/data/key/new"), nil, 0o600), unix.EROFS)
	assert.Len(t, r.Mounts(r.staged), 1, "nothing has propagated to the source")
}

func TestAnUnknownMountInsideIsRefused(t *testing.T) {
	for name, source := range map[string]func(*rig) string{
		"the container's own": func(*rig) string { return "" },
		"the host's":          func(r *rig) string { return r.HostDir("file") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			app := r.run(mount{Source: r.published, Path: "/data"}, mount{Source: source(r), Path: "/data/inside"})
			r.restage()
			r.requireRefused(app, "/data", "on /data/inside, and is none of the pod's volumes")
		})
	}
}

func TestAMountPointThatHasBecomeASymlinkIsRefused(t *testing.T) {
	r := newRig(t)
	app := r.withSecret()
	r.restage()
	r.Must(os.Remove(filepath.Join(r.files, "key")))
	r.Symlink("sub", r.files, "key")

	r.requireRefused(app, "/data", "key leads through a symlink")
}

func TestAMountThatAFailedLookupHasDropped(t *testing.T) {
	build := func(t *testing.T) (*rig, *scratchnode.Container) {
		r := newRig(t)
		app := r.withSecret()
		r.restage()
		require.Equal(t, dead, app.Read("/data/key/token"))
		require.Empty(t, app.Mounts("/data/key"))
		return r, app
	}
	t.Run("comes back by the spec", func(t *testing.T) {
		r, app := build(t)
		r.declared = map[string][]heal.Declared{"app": {{Point: "/data", Persistent: true}, {Point: "/data/key", Source: "volumes/kubernetes.io~secret/key", ReadOnly: true}}}
		r.healAll()
		require.Equal(t, "the token", app.Read("/data/key/token"))
		require.ErrorIs(t, os.WriteFile(app.Path("/data/key/new"), nil, 0o600), unix.EROFS)
	})
	t.Run("is refused if the spec gives no source", func(t *testing.T) {
		r, app := build(t)
		r.declared = map[string][]heal.Declared{"app": {{Point: "/data", Persistent: true}, {Point: "/data/key"}}}
		r.requireRefused(app, "/data", "/data/key has been lost")
	})
	t.Run("is missed without a spec", func(t *testing.T) {
		r, app := build(t)
		r.requireRefused(app, "/data", "no running container has the volume key")
	})
}

// The subPath's volume is still in the container, so only the subPath itself shows that something is missing.
func TestADroppedSubPathIsMissedWithoutASpec(t *testing.T) {
	for name, mounts := range map[string]func(*rig) []mount{
		"of the volume itself": func(r *rig) []mount {
			return []mount{{Source: r.subPath("sub", "1"), Path: "/data/inside", Flags: unix.MS_RDONLY}}
		},
		"of an emptyDir, which has the same one elsewhere": func(r *rig) []mount {
			cache := r.Mkdir(r.PodVolume(r.pod, "empty-dir", "scratch"), "cache")
			return []mount{
				{Source: r.Bind(cache, r.pod, "volume-subpaths/scratch/app/1"), Path: "/data/inside"},
				{Source: r.Bind(cache, r.pod, "volume-subpaths/scratch/app/2"), Path: "/cache"},
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			app := r.run(append([]mount{{Source: r.published, Path: "/data"}}, mounts(r)...)...)
			r.restage()
			require.Equal(t, dead, app.Read("/data/inside/rows"))
			require.Empty(t, app.Mounts("/data/inside"))

			r.requireRefused(app, "/data", "has lost its subPath volume-subpaths/")
		})
	}
}

// Nothing in the pod's directory shows that such a mount was ever there.
func TestADroppedHostPathIsMissedByTheRuntimesRecord(t *testing.T) {
	republish := func(r *rig) error {
		return heal.Around(t.Context(), engine.Default(), r.published, r.runtime("/data", "/data/inside", "/database"), func() error {
			r.republish()
			return nil
		})
	}
	r := newRig(t)
	app := r.run(mount{Source: r.published, Path: "/data"}, mount{Source: r.HostDir("file"), Path: "/data/inside"})
	r.restage()
	require.Equal(t, dead, app.Read("/data/inside/file"))
	require.Empty(t, app.Mounts("/data/inside"))

	require.ErrorContains(t, republish(r), "the mount on /data/inside has been lost")
	require.Equal(t, dead, app.Read("/data/rows"))

	r = newRig(t)
	app = r.run(mount{Source: r.published, Path: "/data"}, mount{Source: r.PodVolume(r.pod, "empty-dir", "cache"), Path: "/data/inside"})
	r.restage()

	require.NoError(t, republish(r), "a mount that is still there is no obstacle")
	require.Equal(t, "all rows", app.Read("/data/rows"))
}

func TestNothingIsLookedUpInAnotherDeadMount(t *testing.T) {
	r := newRig(t)
	outer := r.CSIVolume(r.pod, "outer")
	daemon := r.Bindfs(r.HostDir("file"), outer)
	app := r.run(mount{Source: outer, Path: "/outer"}, mount{Source: r.published, Path: "/outer/data"})
	daemon.Stop()
	r.restage()

	r.requireRefused(app, "/outer/data", "inside /outer, which does not answer")
}
