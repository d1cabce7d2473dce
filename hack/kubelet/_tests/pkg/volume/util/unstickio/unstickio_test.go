// Kubernetes 1.34 may be built with a Go that lacks testing/synctest.

//go:build unstick && go1.25

package unstickio

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unstick/unstick/mountutil"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// onAFakeClock lets the limits be the real ones, and leaves nothing remembered.
func onAFakeClock(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		test(t)
		time.Sleep(2 * memory)
		synctest.Wait()
		require.Empty(t, late.calls)
	})
}

func TestUnstickRetriesBlockOneThread(t *testing.T) {
	onAFakeClock(t, func(t *testing.T) {
		var calls atomic.Int32
		answer := make(chan error)
		work := func() error { calls.Add(1); return <-answer }
		for range 100 {
			require.ErrorIs(t, Do("stat", "/hung", work), ErrNoAnswer)
		}
		require.EqualValues(t, 1, calls.Load())
		require.NoError(t, Do("stat", "/healthy", func() error { return nil }))

		close(answer)
		synctest.Wait()
		require.NoError(t, Do("stat", "/hung", work))
	})
}

func TestUnstickAStepThatAnswersLateGetsLongerNextTime(t *testing.T) {
	onAFakeClock(t, func(t *testing.T) {
		slow := func() error { time.Sleep(3 * Silence); return nil }
		require.ErrorIs(t, Do("stat", "/slow", slow), ErrNoAnswer)
		time.Sleep(2 * time.Minute)
		require.NoError(t, Do("stat", "/slow", slow))
		require.NoError(t, Do("stat", "/slow", slow))

		require.NoError(t, Do("stat", "/slow", func() error { return nil }))
		require.ErrorIs(t, Do("stat", "/slow", slow), ErrNoAnswer, "a quick answer brings back the usual limit")
	})
}

func TestUnstickAWalkThatMakesProgressHasNoLimit(t *testing.T) {
	dir := t.TempDir()
	const files = 100
	for i := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), nil, 0o600))
	}
	onAFakeClock(t, func(t *testing.T) {
		var visited []string
		require.NoError(t, ChangeOwners(dir, func(w *Walker) error {
			return w.ChildrenFirst(dir, func(path string, _ fs.FileInfo, err error) error {
				time.Sleep(Silence - time.Second)
				visited = append(visited, path)
				return err
			})
		}))
		require.Len(t, visited, files+1)
		require.Equal(t, dir, visited[files])
	})
}

func TestUnstickMountPointsAreFoundOnAnOldKernelToo(t *testing.T) {
	base := t.TempDir()
	for _, name := range []string{"plain", "bind", "tmpfs"} {
		require.NoError(t, os.Mkdir(filepath.Join(base, name), 0o700))
	}
	require.NoError(t, os.WriteFile(base+"/file", nil, 0o600))
	require.NoError(t, os.Symlink("tmpfs", base+"/link"))
	require.NoError(t, unix.Mount(base+"/plain", base+"/bind", "", unix.MS_BIND, ""))
	defer func() { require.NoError(t, unix.Unmount(base+"/bind", 0)) }()
	require.NoError(t, unix.Mount("tmpfs", base+"/tmpfs", "tmpfs", 0, ""))
	defer func() { require.NoError(t, unix.Unmount(base+"/tmpfs", 0)) }()
	dir, err := os.Open(base)
	require.NoError(t, err)
	defer dir.Close()

	for name, want := range map[string]bool{"plain": false, "file": false, "link": false, "missing": false, "bind": true, "tmpfs": true} {
		require.Equal(t, want, isMountPoint(dir, name), name)
		require.Equal(t, want, isMountPointWithoutOpenat2(dir, name), name)
	}
}

func TestUnstickAServersSubmountBelongsToItsVolume(t *testing.T) {
	table := []mountutil.MountInfo{
		{ID: 1, MountPoint: "/v", FsType: "nfs4", Source: "server:/export"},
		{ID: 2, ParentID: 1, MountPoint: "/v/nested", FsType: "nfs4", Source: "server:/export/nested"},
		{ID: 3, ParentID: 1, MountPoint: "/v/other-share", FsType: "nfs4", Source: "server:/export2"},
		{ID: 4, ParentID: 1, MountPoint: "/v/tmpfs", FsType: "tmpfs", Source: "server:/export/tmpfs"},
		{ID: 5, ParentID: 1, MountPoint: "/v/covered", FsType: "nfs4", Source: "server:/export/covered"},
		{ID: 6, ParentID: 5, Major: 8, MountPoint: "/v/covered", FsType: "ext4", Source: "/dev/sda"},
	}
	for name, want := range map[string]bool{"nested": true, "other-share": false, "tmpfs": false, "covered": false, "unlisted": false} {
		require.Equal(t, want, onlyShowsItsParent(table, "/v/"+name), name)
	}
}

func TestUnstickAPanicReachesTheCaller(t *testing.T) {
	dir := t.TempDir()
	onAFakeClock(t, func(t *testing.T) {
		require.PanicsWithValue(t, "bug", func() { _ = Do("stat", dir, func() error { panic("bug") }) })
		require.PanicsWithValue(t, "bug", func() { _ = Walk(dir, func(string, fs.FileInfo, error) error { panic("bug") }) })
		require.PanicsWithValue(t, "bug", func() { _ = ChangeOwners(dir, func(*Walker) error { panic("bug") }) })
		require.NoError(t, Do("stat", dir, func() error { return nil }))
	})
}

func TestUnstickAPanicOfAbandonedWorkEndsOnlyThatWork(t *testing.T) {
	onAFakeClock(t, func(t *testing.T) {
		require.ErrorIs(t, Do("stat", "/slow", func() error { time.Sleep(2 * Silence); panic("bug") }), ErrNoAnswer)
		time.Sleep(2 * Silence)
		require.NoError(t, Do("stat", "/slow", func() error { return nil }))
	})
}
