package promises_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

func TestAConfinedCallWorksOrSaysWhatItLacks(t *testing.T) {
	shortenSilences(t)
	// lacks holds, by confinement, what the error must say. Under any other, the call must succeed.
	const off, noUnshare = "eviction off", "no unshare"
	needsEviction := map[string]string{off: "UNSTICK_EVICT=off", noUnshare: "unshare is denied"}
	for name, c := range map[string]struct {
		build func(node *scratchnode.Node, host, path string)
		lacks map[string]string
	}{
		"bind":      {build: func(node *scratchnode.Node, host, path string) { node.Bind(host, path) }},
		"hung FUSE": {build: func(node *scratchnode.Node, _, path string) { node.HungFUSE(path) }},
		"stack":     {build: func(node *scratchnode.Node, _, path string) { node.Tmpfs(node.Tmpfs(path)) }},
		"repeated binds": {build: func(node *scratchnode.Node, host, path string) {
			node.Bind(host, node.Bind(host, node.Bind(host, path)))
		}},
		"disk with children": {build: func(node *scratchnode.Node, host, path string) {
			node.Disk(path)
			node.Bind(host, node.Tmpfs(path, "a"), "b")
		}, lacks: map[string]string{"no hostPID": "hostPID"}},
		"recursive bind of the host": {
			build: func(node *scratchnode.Node, host, path string) { node.RecursiveBind(host, path) },
			lacks: needsEviction,
		},
		"recursive bind of a disk": {
			build: func(node *scratchnode.Node, host, path string) {
				node.Disk(host, "disk")
				node.RecursiveBind(host, path)
			},
			lacks: map[string]string{off: "UNSTICK_EVICT=off", noUnshare: "unshare is denied", "no hostPID": "hostPID"},
		},
		"hidden": {
			build: func(node *scratchnode.Node, _, path string) {
				node.Propagate(unix.MS_PRIVATE, node.Root)
				node.Tmpfs(path)
				node.HideMounts()
			},
			lacks: needsEviction,
		},
	} {
		for _, confinement := range []string{"new calls give EPERM", "new calls give ENOSYS", "no setns", noUnshare, off, "no hostPID", "no CAP_SYS_ADMIN", "no /proc"} {
			for _, call := range []string{"Cleanup", "TearDown"} {
				if name == "hidden" && confinement == "no hostPID" {
					continue // a private root shares nothing with another namespace
				}
				t.Run(name+"/"+confinement+"/"+call, func(t *testing.T) {
					scratchnode.NeedRoot(t)
					node := scratchnode.NewNode(t)
					host := node.HostDir("file")
					submount := node.Fill(node.Tmpfs(host, "submount"), "file")
					path := node.MountPoint()
					c.build(node, host, path)
					if name == "repeated binds" && (confinement == "no CAP_SYS_ADMIN" || confinement == "no /proc") {
						submount = host // the copies of the binds cover it for as long as they stay
					}

					outcome := confined(node, confinement, call, path)

					lacks := map[string]string{"no CAP_SYS_ADMIN": "CAP_SYS_ADMIN", "no /proc": "/proc must be mounted"}[confinement] + c.lacks[confinement]
					if lacks == "" {
						require.Empty(t, outcome)
						node.RequireGone(path)
					} else {
						require.Contains(t, outcome, lacks)
						require.Contains(t, outcome, path)
						require.NotEmpty(t, node.Mounts(path))
					}
					node.RequireIntact(host, submount)
				})
			}
		}
	}
}

func TestAHolderThatCannotBeSeenStillKeepsItsDisk(t *testing.T) {
	for _, confinement := range []string{"no hostPID", "eviction off", "new calls give EPERM"} {
		t.Run(confinement, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			path := node.MountPoint()
			node.Disk(path)
			node.Tmpfs(path, "child")
			node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, path)

			assert.Contains(t, confined(node, confinement, "Cleanup", path), "target is busy")

			node.RequireMounted(1, path)
		})
	}
}

func TestFilesBeneathATreeGoWithoutOpenTree(t *testing.T) {
	node := scratchnode.NewNode(t)
	host := node.HostDir("file")
	submount := node.Fill(node.Tmpfs(host, "submount"), "file")
	dir := node.RecursiveBind(host, node.EmptyDir())

	require.Empty(t, confined(node, "new calls give EPERM", "TearDown", dir))

	node.RequireGone(dir)
	node.RequireIntact(host, submount)
}

func TestAReadOnlyDiskLosesItsMountsAndIsNoSuccess(t *testing.T) {
	node := scratchnode.NewNode(t)
	pods := filepath.Join(node.Root, "pods")
	node.Disk(pods)
	host, dir, path := node.HostDir("file"), node.EmptyDir(), node.MountPoint()
	node.Bind(host, dir, "data")
	node.BindFile(filepath.Join(host, "file"), dir, "file")
	node.Tmpfs(node.Tmpfs(path))
	node.Mount("", "", unix.MS_REMOUNT|unix.MS_RDONLY, "", pods)

	require.ErrorIs(t, emptydir.TearDown(t.Context(), dir), unix.EROFS)
	require.ErrorIs(t, mountutil.Cleanup(t.Context(), path, nil), unix.EROFS)
	require.NoError(t, mountutil.Cleanup(t.Context(), path+"-gone", nil))

	assert.Len(t, node.Mounts(pods), 1)
	node.RequireIntact(host)
}

func TestAFullDiskIsNoObstacle(t *testing.T) {
	node := scratchnode.NewNode(t)
	node.Disk(node.Root, "pods")
	host, dir, path := node.HostDir("file"), node.EmptyDir(), node.MountPoint()
	node.Tmpfs(host, "submount")
	node.RecursiveBind(host, dir, "cache")
	node.RecursiveBind(host, path)
	require.ErrorIs(t, os.WriteFile(filepath.Join(node.Root, "pods", "filler"), make([]byte, 16<<20), 0o600), unix.ENOSPC)

	require.NoError(t, mountutil.Cleanup(t.Context(), path, nil))
	require.NoError(t, emptydir.TearDown(t.Context(), dir))

	node.RequireGone(path)
	node.RequireGone(dir)
	node.RequireIntact(host)
}
