package heal_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestAllOfThisHoldsBeforeLinux65(t *testing.T) {
	if features.Try(features.MoveBeneath) {
		rerun(t, features.MoveBeneath, ".")
	}
}

func TestBeforeLinux512NothingChanges(t *testing.T) {
	if features.Try(features.MountSetattr) {
		rerun(t, features.MountSetattr, t.Name())
		return
	}
	r, _ := newQuickRig(t)
	app := r.run(mount{Source: r.published, Path: "/data"})
	r.restage()
	before := r.Mounts(r.Base)

	r.requireRefused(app, "/data", "needs Linux 5.12")
	require.Equal(t, before, r.Mounts(r.Base))
}

func TestEveryCopyReadsItsDataAgain(t *testing.T) {
	r := newRig(t)
	dir, file := r.subPath("sub", "0"), r.subPath("sub/config", "1")
	app := r.run(mount{Source: dir, Path: "/part"}, mount{Source: file, Path: "/etc/config"})
	sidecar := r.runWorkload(scratchnode.Workload{Name: "sidecar", Mounts: []mount{{Source: r.published, Path: "/data"}}, OwnUsers: true})
	driver := r.Hold(scratchnode.SharedNamespace, scratchnode.Nothing, "")
	r.restage()
	require.Equal(t, dead, app.Read("/etc/config"))

	require.Len(t, r.healAll().Healed, 6)

	assert.Equal(t, "some rows", app.Read("/part/rows"))
	assert.Equal(t, "one file", app.Read("/etc/config"))
	assert.Equal(t, "all rows", sidecar.Read("/data/rows"))
	r.Write("new", app.Path("/part/written"))
	assert.FileExists(t, filepath.Join(r.files, "sub/written"))
	// The node never gets a second layer, in any view of the kubelet's directory.
	for _, pid := range []int{os.Getpid(), driver.PID} {
		mounts := r.MountsOf(pid, r.pod)
		require.Len(t, mounts, 3)
		for _, m := range mounts {
			assert.Equal(t, r.Mounts(r.staged)[0].Device, m.Device, m.Point)
		}
	}
	if !stacks() {
		assert.Len(t, app.Mounts("/part"), 1)
		assert.Len(t, sidecar.Mounts("/data"), 1)
	}
	assert.Empty(t, r.healAll().Healed, "a second attempt has nothing to do")
	for _, point := range []string{dir, file, r.published, r.staged} {
		require.NoError(t, unix.Unmount(point, 0), "a plain unmount takes it")
	}
	assert.Empty(t, r.MountsOf(driver.PID, r.pod))
}

func TestABusyReaderNeverSeesTheBareDirectory(t *testing.T) {
	r, _ := newQuickRig(t)
	app := r.run(mount{Source: r.published, Path: "/data"})
	var stop atomic.Bool
	var reads, bare int
	var reader sync.WaitGroup
	reader.Add(1)
	go func() {
		defer reader.Done()
		for !stop.Load() {
			for _, path := range []string{app.Path("/data/dir"), r.published + "/dir"} {
				if reads++; errors.Is(unix.Stat(path, new(unix.Stat_t)), unix.ENOENT) {
					bare++
				}
			}
		}
	}()
	defer stop.Store(true)
	restarts, layers := 200, 1
	if stacks() {
		restarts, layers = 15, 16
	}

	for range restarts {
		r.restage()
		require.Len(t, r.healAll().Healed, 2)
	}

	stop.Store(true)
	reader.Wait()
	require.Greater(t, reads, restarts)
	require.Zero(t, bare, "of %d reads", reads)
	require.Len(t, app.Mounts("/data"), layers)
	r.RequireMounted(1, r.published)
	if stacks() {
		r.restage()
		r.requireRefused(app, "/data", "16 layers already")
	}
}

func TestNoFlagIsLoosened(t *testing.T) {
	const strict = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOSYMFOLLOW | unix.MS_NODIRATIME
	r, _ := newQuickRig(t)
	app := r.run(
		mount{Source: r.published, Path: "/strict", Flags: strict | unix.MS_NOATIME},
		mount{Source: r.published, Path: "/exact", Flags: unix.MS_STRICTATIME},
		mount{Source: r.published, Path: "/plain"})
	r.Mount("", "", unix.MS_BIND|unix.MS_REMOUNT|strict, "", r.published)
	options := func() (all []string) {
		for _, mounts := range [][]scratchnode.Listed{app.Mounts("/strict"), app.Mounts("/exact"), app.Mounts("/plain"), r.Mounts(r.published)} {
			all = append(all, mounts[len(mounts)-1].Options)
		}
		return all
	}
	before := options()
	r.restage()

	require.Len(t, r.healAll().Healed, 4)

	require.Equal(t, before, options())
	require.ErrorIs(t, unix.Mkdir(app.Path("/strict/new"), 0o700), unix.EROFS)
}

func TestAUserNamespaceCannotMakeItsNewMountsWritable(t *testing.T) {
	r := newRig(t)
	const readOnly = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV
	secret := r.Tmpfs(r.PodVolume(r.pod, "secret", "key"))
	r.Mkdir(r.files, "key")
	file := r.subPath("sub/config", "0")
	app := r.runWorkload(scratchnode.Workload{Name: "app", OwnUsers: true, Mounts: []mount{
		{Source: r.published, Path: "/data", Flags: readOnly}, {Source: secret, Path: "/data/key", Flags: readOnly},
		{Source: file, Path: "/config", Flags: readOnly}, {Path: "/own"},
	}})
	require.Zero(t, app.MakeWritable("/own"), "it may remount what is not locked")
	r.restage()

	r.healAll()

	require.Equal(t, "all rows", app.Read("/data/rows"))
	for _, path := range []string{"/data", "/data/key", "/config"} {
		assert.Equal(t, unix.EPERM, app.MakeWritable(path), path)
	}
}

func TestHostToContainerStillReceivesMounts(t *testing.T) {
	r := newRig(t)
	app := r.run(mount{Source: r.published, Path: "/slave", Propagation: unix.MS_SLAVE}, mount{Source: r.published, Path: "/private"})
	r.restage()
	r.healAll()

	r.Write("mounted later", r.Tmpfs(r.staged, "sub"), "rows")

	require.Equal(t, "mounted later", app.Read("/slave/sub/rows"))
	require.Equal(t, "some rows", app.Read("/private/sub/rows"))
}

func TestAnotherPodIsNotTouched(t *testing.T) {
	r := newRig(t)
	other := r.UniquePod()
	theirs := r.Bind(r.staged, r.CSIVolume(other, "pv"))
	neighbour := r.RunContainer(other, scratchnode.Workload{Name: "app", Mounts: []mount{{Source: theirs, Path: "/data", Propagation: unix.MS_SLAVE}}})
	app := r.run(mount{Source: r.subPath("sub", "0"), Path: "/data"}, mount{Source: r.Root, Path: "/kubelet", Propagation: unix.MS_SLAVE})
	// This stands for a process of ours that has entered the neighbour's namespace.
	r.pids = append(r.pids, neighbour.PID)
	r.restage()
	view := "/kubelet" + strings.TrimPrefix(theirs, r.Root)
	mounts := func() [][]scratchnode.Listed {
		return [][]scratchnode.Listed{r.MountsOutside(r.pod), neighbour.Mounts("/data"), app.Mounts(view)}
	}
	before := mounts()

	result := r.heal()

	require.Equal(t, "some rows", app.Read("/data/rows"))
	require.Equal(t, before, mounts())
	require.Len(t, result.Left, 1)
	require.ErrorContains(t, result.Left[0].Reason, "not known to be this pod's")
}

func TestItNamesWhoKeepsADeadFileOpen(t *testing.T) {
	r := newRig(t)
	data := []mount{{Source: r.published, Path: "/data"}}
	r.run(data...)
	database := r.runWorkload(scratchnode.Workload{Name: "database", Mounts: data, Opens: "/data/rows"})
	r.restage()

	holders := r.healAll().Holders

	require.Len(t, holders, 1)
	require.Equal(t, database.PID, holders[0].PID)
	require.Equal(t, "open file", holders[0].Use)
}

func TestASubPathThatAFailedLookupHasMarkedDeleted(t *testing.T) {
	r := newRig(t)
	target := r.subPath("sub", "0")
	app := r.run(mount{Source: target, Path: "/part"})
	r.restage()
	require.NoDirExists(t, filepath.Join(r.published, "sub"))
	require.Equal(t, "/sub//deleted", app.Mounts("/part")[0].Root)

	if stacks() {
		r.requireRefused(app, "/part", "takes its root for deleted")
	} else {
		r.healAll()
		require.Equal(t, "some rows", app.Read("/part/rows"))
	}
	require.FileExists(t, filepath.Join(target, "rows"))
}

func TestItWaitsForAnotherProcessThatHealsThePod(t *testing.T) {
	r, _ := newQuickRig(t)
	r.run(mount{Source: r.published, Path: "/data"})
	lock, err := os.Open(r.pod)
	require.NoError(t, err)
	defer lock.Close()
	require.NoError(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	r.restage()
	before := r.Mounts(r.Base)
	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()

	_, err = r.try(brief)

	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Equal(t, before, r.Mounts(r.Base))
	require.NoError(t, unix.Flock(int(lock.Fd()), unix.LOCK_UN))
	require.Len(t, r.healAll().Healed, 2)
}
