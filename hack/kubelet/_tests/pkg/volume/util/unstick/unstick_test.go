//go:build unstick

package unstick

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	"k8s.io/mount-utils"
)

func TestUnstickAnnounceSaysWhetherEvictionIsOff(t *testing.T) {
	for setting, want := range map[string]string{"": `mountEviction="on"`, "off": "UNSTICK_EVICT=off"} {
		t.Setenv("UNSTICK_EVICT", setting)
		var log strings.Builder
		Announce(klog.NewContext(t.Context(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&log)))))
		require.Contains(t, log.String(), want)
	}
}

func TestUnstickSubpatherCleansAContainer(t *testing.T) {
	cleaner, ok := NewSubpather(mount.New("")).(interface{ CleanContainerSubPaths(string, string) error })
	require.True(t, ok, "Kubernetes 1.38 would silently skip it")
	pod := t.TempDir()
	target := filepath.Join(pod, "volume-subpaths/data/app/0")
	require.NoError(t, os.MkdirAll(target, 0o750))
	require.NoError(t, unix.Mount("tmpfs", target, "tmpfs", 0, ""))

	require.NoError(t, cleaner.CleanContainerSubPaths(pod, "app"))

	require.NoDirExists(t, target)
}

func TestUnstickClaimsAndHoldsExcludeEachOther(t *testing.T) {
	first, second := HoldPod("a"), HoldPod("a")
	first()
	_, ok := ClaimPod("a")
	require.False(t, ok, "one hold is left")
	second()

	release, ok := ClaimPod("a")
	require.True(t, ok)
	_, ok = ClaimPod("a")
	require.False(t, ok)
	HoldPod("b")()

	held := make(chan struct{})
	go func() {
		HoldPod("a")()
		close(held)
	}()
	require.Never(t, func() bool { return isClosed(held) }, 100*time.Millisecond, time.Millisecond)
	release()
	<-held
	require.Empty(t, pods.holds)
	require.Empty(t, pods.claimed)
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestUnstickRemovePluginDirDeletesOnlyItsMetadata(t *testing.T) {
	for name, beneath := range map[string][]string{"nothing": nil, "metadata": {"iscsi.json"}, "more": {"iscsi.json", "stray"}} {
		t.Run(name+" beneath the mount", func(t *testing.T) {
			volume, dir := t.TempDir(), filepath.Join(t.TempDir(), "staged")
			require.NoError(t, os.Mkdir(dir, 0o750))
			for _, file := range beneath {
				require.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte("x"), 0o600))
			}
			require.NoError(t, os.WriteFile(filepath.Join(volume, "iscsi.json"), []byte("the user's"), 0o600))
			for range 2 {
				require.NoError(t, unix.Mount(volume, dir, "", unix.MS_BIND, ""))
			}

			require.NoError(t, RemovePluginDir(dir, "iscsi.json"))

			require.FileExists(t, filepath.Join(volume, "iscsi.json"))
			require.NoFileExists(t, filepath.Join(dir, "iscsi.json"))
			if len(beneath) == 2 {
				require.FileExists(t, filepath.Join(dir, "stray"))
			} else {
				require.NoDirExists(t, dir)
			}
		})
	}
}

func TestUnstickRemovePluginDirFailsWhileTheVolumeIsInUse(t *testing.T) {
	volume, dir := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "iscsi.json"), nil, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(volume, "iscsi.json"), []byte("the user's"), 0o600))
	require.NoError(t, unix.Mount(volume, dir, "", unix.MS_BIND, ""))
	holder, err := os.Open(dir)
	require.NoError(t, err)

	require.Error(t, RemovePluginDir(dir, "iscsi.json"))

	require.FileExists(t, filepath.Join(volume, "iscsi.json"))
	require.NoError(t, holder.Close())
	require.NoError(t, unix.Unmount(dir, 0))
}

func TestUnstickRemovePluginDirFailsWhileAMountIsInside(t *testing.T) {
	volume, dir := t.TempDir(), t.TempDir()
	inside := filepath.Join(dir, "volume")
	require.NoError(t, os.Mkdir(inside, 0o750))
	require.NoError(t, os.WriteFile(filepath.Join(volume, "data"), nil, 0o600))
	require.NoError(t, unix.Mount(volume, inside, "", unix.MS_BIND, ""))

	require.ErrorContains(t, RemovePluginDir(dir), inside)

	require.FileExists(t, filepath.Join(inside, "data"))
	require.NoError(t, unix.Unmount(inside, 0))
}

func TestUnstickNothingIsUnmountedThroughASymlink(t *testing.T) {
	shared, link := t.TempDir(), filepath.Join(t.TempDir(), "mount")
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	require.NoError(t, unix.Mount("dead", shared, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)))
	require.NoError(t, unix.Close(fd))
	require.NoError(t, os.Symlink(shared, link))

	DropBrokenMount(mount.New(""), link, "driver")
	require.NoError(t, RemovePluginDir(link))

	require.NoFileExists(t, link)
	require.NoError(t, unix.Unmount(shared, 0), "it is no longer mounted")
}
