package conformance_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

// These tests make the same calls on upstream's library and on ours, and compare what the kernel shows.

// subsets returns every combination of the options, in their order.
func subsets(options ...string) [][]string {
	all := [][]string{nil}
	for _, option := range options {
		for _, subset := range all {
			all = append(all, append(subset[:len(subset):len(subset)], option))
		}
	}
	return all
}

type mountCall struct {
	source, target, fstype string
	options                []string
}

type mountOutcome struct {
	Error  string
	Mounts []scratchnode.Listed
}

// observe makes the call, notes the node's mounts, and takes the new one off again.
func observe(node *scratchnode.Node, mounter mount.Interface, call mountCall) mountOutcome {
	var outcome mountOutcome
	err := mounter.MountSensitiveWithoutSystemd(call.source, call.target, call.fstype, call.options, nil)
	if err != nil {
		// The first line is ours to extend; the rest is the command and what it said.
		_, outcome.Error, _ = strings.Cut(err.Error(), "\nOutput: ")
		outcome.Error = "failed: " + outcome.Error
	}
	for _, m := range node.Mounts(node.Base) {
		m.ID, m.Device = "", ""
		outcome.Mounts = append(outcome.Mounts, m)
	}
	if err == nil {
		node.Must(unix.Unmount(call.target, 0))
	}
	return outcome
}

func requireSameMount(t *testing.T, node *scratchnode.Node, stock mount.Interface, call mountCall) {
	t.Helper()
	require.Equal(t, observe(node, stock, call), observe(node, mountutil.New(""), call), "%q", call)
}

// withPeerOfRoot gives each new mount a propagated copy, whose flags are compared too.
func withPeerOfRoot(t *testing.T) (*scratchnode.Node, mount.Interface) {
	node := scratchnode.NewNode(t)
	node.Bind(node.Root, node.Base, "peer")
	klog.SetLogger(klog.New(nil)) // upstream logs each failure
	t.Cleanup(klog.ClearLogger)
	return node, mount.New("")
}

var flagCombinations = append(subsets("ro", "nosuid", "nodev", "noexec", "noatime", "nodiratime"),
	subsets("ro", "rw", "defaults", "strictatime")...)

var oddFlags = [][]string{
	{"rw", "ro"}, {"ro,noexec"}, {"noexec", "exec"}, {"nosuid", "suid"}, {"nodev", "dev"}, {"noatime", "atime"},
	{"nodiratime", "diratime"}, {"relatime"}, {"relatime", "norelatime"}, {"noatime", "relatime"}, {"noatime", "strictatime"},
	{"strictatime", "nostrictatime"}, {"sync"}, {"sync", "async"}, {"lazytime"}, {"lazytime", "nolazytime"},
	{"nosymfollow"}, {"nosymfollow", "symfollow"}, {"noexec", "defaults"}, {""}, {"nofail"}, {"dirsync"},
}

func TestBindsMatchUpstream(t *testing.T) {
	node, stock := withPeerOfRoot(t)
	target := node.MountPoint()
	sourceFlags := []uintptr{0, unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC, unix.MS_RDONLY | unix.MS_NOATIME, unix.MS_STRICTATIME | unix.MS_NODIRATIME}
	if testing.Short() {
		sourceFlags = sourceFlags[1:2]
	}
	for i, flags := range sourceFlags {
		source := node.Mount("tmpfs", "tmpfs", flags, "", node.Host, fmt.Sprint(i))
		for _, options := range append(flagCombinations, oddFlags...) {
			requireSameMount(t, node, stock, mountCall{source, target, "", append([]string{"bind"}, options...)})
		}
	}
	host := node.HostDir("file")
	for _, call := range []mountCall{
		{host, target, "ext4", []string{"bind", "ro"}},
		{host, target, "none", []string{"ro", "bind", "bind"}},
		{host, target, "", []string{"bind", "remount", "ro"}},
		{host, target, "", []string{"bind,ro"}},
		{host, target, "", []string{"rbind"}},
		{host, target, "", []string{"bind", "size=1m"}},
		{node.Symlink(host, node.Base, "source"), node.Symlink(target, node.Base, "target"), "", []string{"bind", "ro"}},
		{host + "/", target + "//", "", []string{"bind", "ro"}},
		{filepath.Join(host, "file"), node.Write("", node.Pod(), "a b\nc"), "", []string{"bind", "ro"}},
	} {
		requireSameMount(t, node, stock, call)
	}
}

func TestMemoryMountsMatchUpstream(t *testing.T) {
	node, stock := withPeerOfRoot(t)
	target := node.MountPoint()
	data := append(subsets("size=1048576", "mode=0750", "uid=0", "nr_inodes=1k", "noswap"), []string{"size=10%"}, []string{"uid=root", "gid=root"})
	for _, fstype := range []string{"tmpfs", "ramfs"} {
		for _, options := range append(append(data, flagCombinations...), oddFlags...) {
			requireSameMount(t, node, stock, mountCall{fstype, target, fstype, options})
		}
		requireSameMount(t, node, stock, mountCall{"any name", target, fstype, nil})
	}
}

func TestBadMountsFailAsUpstreamsDo(t *testing.T) {
	node, stock := withPeerOfRoot(t)
	target, host := node.MountPoint(), node.HostDir("file")
	missing, file := filepath.Join(node.Base, "missing"), filepath.Join(host, "file")
	for _, call := range []mountCall{
		{missing, target, "", []string{"bind"}},
		{host, missing, "", []string{"bind"}},
		{file, target, "", []string{"bind"}},
		{host, file, "", []string{"bind", "ro"}},
		{"", target, "", []string{"bind"}},
		{host, "", "", []string{"bind"}},
		{"tmpfs", missing, "tmpfs", nil},
		{"tmpfs", file, "tmpfs", nil},
		{"", target, "tmpfs", nil},
		{"tmpfs", target, "tmpfs", []string{"size=much"}},
		{"tmpfs", target, "tmpfs", []string{"nonsense"}},
		{"tmpfs", target, "tmpfs", []string{"remount"}},
		{"tmpfs", target, "nonsense", nil},
		{missing, target, "ext4", nil},
	} {
		require.NotEmpty(t, observe(node, stock, call).Error, "%q", call)
		requireSameMount(t, node, stock, call)
	}
	assert.ErrorContains(t, mountutil.New("").Mount("tmpfs", missing, "tmpfs", nil), "mount point does not exist")
}

func TestUnmountMatchesUpstream(t *testing.T) {
	type outcome struct {
		Failed, Busy, Missing bool
		Layers                int
	}
	for name, prepare := range map[string]func(node *scratchnode.Node, path string) string{
		"one layer":  func(node *scratchnode.Node, path string) string { return node.Tmpfs(path) },
		"two layers": func(node *scratchnode.Node, path string) string { return node.Tmpfs(node.Tmpfs(path)) },
		"no mount":   func(_ *scratchnode.Node, path string) string { return path },
		"missing":    func(_ *scratchnode.Node, path string) string { return path + "-missing" },
		"empty":      func(*scratchnode.Node, string) string { return "" },
		"slash":      func(node *scratchnode.Node, path string) string { return node.Tmpfs(path) + "/" },
		"symlink": func(node *scratchnode.Node, path string) string {
			return node.Symlink(node.Tmpfs(path), node.Base, "link")
		},
		"dead":   func(node *scratchnode.Node, path string) string { return node.DeadFUSE(path).Path },
		"device": func(node *scratchnode.Node, path string) string { return node.Disk(path) },
		"child":  func(node *scratchnode.Node, path string) string { node.Tmpfs(node.Tmpfs(path), "child"); return path },
		"held": func(node *scratchnode.Node, path string) string {
			node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, node.Tmpfs(path))
			return path
		},
		"relative": func(node *scratchnode.Node, path string) string {
			t.Chdir(filepath.Dir(node.Tmpfs(path)))
			return "mount"
		},
	} {
		run := func(mounter mount.Interface) outcome {
			node := scratchnode.NewNode(t)
			path := node.MountPoint()
			text := fmt.Sprint(mounter.Unmount(prepare(node, path)))
			return outcome{text != "<nil>", strings.Contains(text, "target is busy"), strings.Contains(text, "no mount point specified"), len(node.Mounts(path))}
		}
		want := run(mount.New(""))
		assert.Equal(t, want, run(mountutil.New("")), name)
		assert.Equal(t, want, run(mountutil.NewExec("")), "%s, by command", name)
	}
}

func TestQueriesMatchUpstream(t *testing.T) {
	node, stock := withPeerOfRoot(t)
	ours := mountutil.New("")
	staged := node.Tmpfs(node.Root, "plugins", "staged")
	host := node.HostDir("file")
	t.Chdir(node.Root)
	type answer struct {
		Value                       string
		Failed, NotExist, Corrupted bool
	}
	describe := func(value string, err error) answer {
		return answer{value, err != nil, os.IsNotExist(err), mount.IsCorruptedMnt(err)}
	}
	truth := func(value bool, err error) answer { return describe(fmt.Sprint(value), err) }
	list := func(value []string, err error) answer { return describe(fmt.Sprint(value), err) }
	device := func(name string, count int, err error) answer { return describe(fmt.Sprint(name, count), err) }

	for _, path := range []string{
		"/", staged, staged + "/", host, node.Bind(staged, node.MountPoint()), node.Bind(host, node.MountPoint()),
		node.Mkdir(staged, "dir"), node.BindFile(filepath.Join(host, "file"), node.Pod(), "file"), filepath.Join(host, "file"),
		node.Symlink(staged, node.Base, "link"), node.Symlink("nowhere", node.Base, "dangling"), filepath.Join(host, "missing"),
		node.HealthyFUSE(node.MountPoint()).Path,
	} {
		assert.Equal(t, truth(stock.IsMountPoint(path)), truth(ours.IsMountPoint(path)), "IsMountPoint %s", path)
		assert.Equal(t, truth(stock.IsLikelyNotMountPoint(path)), truth(ours.IsLikelyNotMountPoint(path)), "IsLikelyNotMountPoint %s", path)
		assert.Equal(t, truth(mount.PathExists(path)), truth(mountutil.PathExists(path)), "PathExists %s", path)
		assert.Equal(t, list(stock.GetMountRefs(path)), list(ours.GetMountRefs(path)), "GetMountRefs %s", path)
		assert.Equal(t, device(mount.GetDeviceNameFromMount(stock, path)), device(mountutil.GetDeviceNameFromMount(ours, path)), "device of %s", path)
	}
	for _, path := range []string{"plugins/staged", "missing", filepath.Join(host, "file", "below"), node.DeadFUSE(node.MountPoint()).Path} {
		assert.Equal(t, truth(stock.IsMountPoint(path)), truth(ours.IsMountPoint(path)), "IsMountPoint %s", path)
		assert.Equal(t, truth(stock.IsLikelyNotMountPoint(path)), truth(ours.IsLikelyNotMountPoint(path)), "IsLikelyNotMountPoint %s", path)
		assert.Equal(t, truth(mount.PathExists(path)), truth(mountutil.PathExists(path)), "PathExists %s", path)
	}

	stockPoints, err := stock.List()
	require.NoError(t, err)
	ourPoints, err := ours.List()
	require.NoError(t, err)
	stockInfos, err := mount.ParseMountInfo("/proc/self/mountinfo")
	require.NoError(t, err)
	ourInfos, err := mountutil.ParseMountInfo("/proc/self/mountinfo")
	require.NoError(t, err)
	// Only the node's own: the machine's may have escapes, which upstream does not decode.
	count := len(node.Mounts(node.Base))
	assert.Equal(t, stockPoints[len(stockPoints)-count:], ourPoints[len(ourPoints)-count:])
	assert.Equal(t, stockInfos[len(stockInfos)-count:], ourInfos[len(ourInfos)-count:])
}
