package mountutil_test

import (
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

func TestProbe(t *testing.T) {
	node := scratchnode.NewNode(t, scratchnode.PrivateRoot)
	hidden := node.Tmpfs(node.MountPoint())
	node.HideMounts()
	for path, want := range map[string]mountutil.Health{
		node.MountPoint():                                                          mountutil.NotMounted,
		filepath.Join(node.Root, "no", "such"):                                     mountutil.NotMounted,
		node.Tmpfs(node.MountPoint()):                                              mountutil.Healthy,
		node.Bind(node.HostDir(), node.MountPoint()):                               mountutil.Healthy,
		node.Symlink(node.HealthyFUSE(node.MountPoint()).Path, node.Pod(), "link"): mountutil.Healthy,
		node.DeadFUSE(node.MountPoint()).Path:                                      mountutil.Dead,
		node.HungFUSE(node.MountPoint()).Path:                                      mountutil.Hung,
		node.ForeignFUSE(node.MountPoint()).Path:                                   mountutil.Unknown,
		hidden:                                                                     mountutil.Unknown,
	} {
		health, err := mountutil.Probe(soon(t), path)
		require.NoError(t, err)
		assert.Equal(t, want, health, path)
	}
}

func TestProbeRefusesBadInput(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for path, ctx := range map[string]context.Context{"": t.Context(), "relative": t.Context(), t.TempDir(): cancelled} {
		health, err := mountutil.Probe(ctx, path)
		assert.Error(t, err, path)
		assert.Equal(t, mountutil.Unknown, health)
	}
}

func TestQueriesSurfaceABrokenMount(t *testing.T) {
	node := scratchnode.NewNode(t)
	for _, fuse := range []*scratchnode.FUSE{node.DeadFUSE(node.MountPoint()), node.ErringFUSE(unix.ESTALE, node.MountPoint())} {
		_, err := mountutil.New("").IsMountPoint(fuse.Path)
		assert.True(t, mountutil.IsCorruptedMnt(err), "%v", err)

		exists, err := mountutil.PathExists(fuse.Path)
		assert.True(t, exists)
		assert.True(t, mountutil.IsCorruptedMnt(err), "%v", err)
	}
}

func TestQueriesReturnOnAHungMount(t *testing.T) {
	node := scratchnode.NewNode(t)
	mounter := mountutil.New("")
	staged := node.HungFUSE(node.Root, "plugins", "staged").Path
	path := node.Bind(staged, node.MountPoint())

	mounted, err := mounter.IsMountPoint(path)
	require.NoError(t, err)
	assert.True(t, mounted)
	exists, err := mountutil.PathExists(path)
	require.NoError(t, err)
	assert.True(t, exists)

	exists, err = mountutil.Exists(path)
	require.NoError(t, err)
	assert.True(t, exists)
	notMounted, err := mounter.IsLikelyNotMountPoint(path)
	require.NoError(t, err)
	assert.False(t, notMounted)
	refs, err := mounter.GetMountRefs(staged)
	require.NoError(t, err)
	assert.Equal(t, []string{path}, refs)
	device, count, err := mountutil.GetDeviceNameFromMount(mounter, path)
	require.NoError(t, err)
	assert.Equal(t, "faults", device)
	assert.Equal(t, 2, count)
}

func TestGetMountRefsKeepsTheDirectoriesOfOneShareApart(t *testing.T) {
	node := scratchnode.NewNode(t)
	share := node.Tmpfs(node.Host, "share")
	first := node.Bind(node.Mkdir(share, "pv1"), node.MountPoint())
	again := node.Bind(node.Mkdir(share, "pv1"), node.MountPoint())
	second := node.Bind(node.Mkdir(share, "pv10"), node.MountPoint())

	refs, err := mountutil.New("").GetMountRefs(first)
	require.NoError(t, err)
	assert.Equal(t, []string{again}, refs)
	refs, err = mountutil.New("").GetMountRefs(second)
	require.NoError(t, err)
	assert.Empty(t, refs)
}

func TestTheTableIsDecodedWhateverBytesItHolds(t *testing.T) {
	node := scratchnode.NewNode(t)
	var everyByte []byte
	for b := byte(1); b != 0; b++ {
		if b != '/' {
			everyByte = append(everyByte, b)
		}
	}
	sources := map[string]string{}
	for name, source := range map[string]string{
		string(everyByte): string(everyByte), "empty source": "", " - ": "-", `\040`: `\134`, "x (deleted)": "a\u00a0b\u2028",
		strings.Repeat(strings.Repeat(" ", 250)+"/", 15) + "long": strings.Repeat(" ", 4000),
	} {
		sources[node.Mount(source, "tmpfs", 0, "", node.Host, name)] = source
	}
	lower := node.Mkdir(node.Host, `quote" and space`)
	overlay := node.Mount("overlay", "overlay", 0, "lowerdir="+lower+":"+node.HostDir(), node.Host, "overlay")
	sources[overlay] = "overlay"

	points, err := mountutil.New("").List()
	require.NoError(t, err)
	infos, err := mountutil.ParseMountInfo("/proc/self/mountinfo")
	require.NoError(t, err)

	assert.Len(t, points, len(infos))
	for path, source := range sources {
		assert.True(t, slices.ContainsFunc(points, func(p mountutil.MountPoint) bool { return p.Path == path && p.Device == source }), "%q", path)
		i := slices.IndexFunc(infos, func(m mountutil.MountInfo) bool { return m.MountPoint == path && m.Source == source })
		require.GreaterOrEqual(t, i, 0, "%q", path)
		if path == overlay {
			assert.True(t, slices.ContainsFunc(infos[i].SuperOptions, func(o string) bool { return strings.HasPrefix(o, "lowerdir="+lower+":") }))
		}
		node.Tmpfs(path)
		cleanUp(t, node, path, nil)
	}
}

func TestListMissesNoMountWhileTheTableChanges(t *testing.T) {
	node := scratchnode.NewNode(t)
	const count = 300
	var early []string
	for i := range count {
		early = append(early, node.Tmpfs(node.Host, "early", strconv.Itoa(i)))
		node.Tmpfs(node.Host, "steady", strconv.Itoa(i))
	}
	var churning atomic.Bool
	churning.Store(true)
	go func() {
		defer churning.Store(false)
		for _, path := range slices.Concat(early, early) {
			assert.NoError(t, unix.Unmount(path, 0))
			assert.NoError(t, unix.Mount("tmpfs", path, "tmpfs", 0, ""))
		}
	}()

	for again := true; again; again = churning.Load() {
		points, err := mountutil.New("").List()
		assert.NoError(t, err)
		steady := slices.DeleteFunc(points, func(p mountutil.MountPoint) bool { return !strings.HasPrefix(p.Path, node.Host+"/steady/") })
		assert.Len(t, steady, count)
	}
}
