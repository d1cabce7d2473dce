package mountutil_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"
	utilexec "k8s.io/utils/exec"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/internal/testutil/testengine"
	"github.com/unstick/unstick/mountutil"
)

// wrapCommand puts a script in front of a program, and returns a function that reads the calls since the last.
func wrapCommand(t *testing.T, name, script string) func() string {
	dir := t.TempDir()
	log := filepath.Join(dir, "calls")
	text := "#!/bin/sh\necho \"$@\" >>" + log + "\nPATH='" + os.Getenv("PATH") + "'\n" + script + "\nexec " + name + " \"$@\"\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return func() string {
		calls, _ := os.ReadFile(log)
		require.NoError(t, os.RemoveAll(log))
		return string(calls)
	}
}

func TestNewReturnsWhatDriversAssert(t *testing.T) {
	t.Setenv("TMPDIR", "/nonexistent")
	for _, mounter := range []mountutil.Interface{mountutil.New(""), mountutil.NewWithoutSystemd(""), mountutil.NewExec("")} {
		assert.IsType(t, &mountutil.Mounter{}, mounter)
		assert.Implements(t, (*mountutil.MounterForceUnmounter)(nil), mounter)
		assert.True(t, mounter.CanSafelySkipMountPointCheck())
	}
}

func TestOnlyWhatNeedsACommandRunsOne(t *testing.T) {
	node := scratchnode.NewNode(t)
	node.Tmpfs("/run") // for libmount's utab, in this test's namespace only
	t.Cleanup(func() { node.Must(unix.Unmount("/run", unix.MNT_DETACH)) })
	mounts, umounts := wrapCommand(t, "mount", ""), wrapCommand(t, "umount", "")
	host := node.HostDir()
	for _, c := range []struct {
		mounter        mountutil.Interface
		environment    string
		source, fstype string
		options        []string
		mount, umount  bool
	}{
		{mountutil.New(""), "", host, "", []string{"bind", "ro", "defaults"}, false, false},
		{mountutil.New(""), "", "tmpfs", "tmpfs", []string{"size=1m", "nodev"}, false, false},
		{mountutil.New(""), "", "ramfs", "ramfs", nil, false, false},
		{mountutil.NewWithoutSystemd(""), "", "tmpfs", "tmpfs", []string{"nofail"}, true, false},
		{mountutil.NewWithoutSystemd(""), "", host, "", []string{"bind", "_netdev"}, true, true},
		{mountutil.NewWithoutSystemd(""), "exec", host, "", []string{"bind"}, true, true},
		{mountutil.NewExec(""), "", "tmpfs", "tmpfs", nil, true, true},
	} {
		t.Setenv("UNSTICK_MOUNT", c.environment)
		path := node.MountPoint()

		require.NoError(t, c.mounter.MountSensitiveWithoutSystemd(c.source, path, c.fstype, c.options, nil))
		node.RequireMounted(1, path)
		cleanUp(t, node, path, c.mounter)

		assert.Equal(t, c.mount, mounts() != "", "mount(8) for %+v", c)
		assert.Equal(t, c.umount, umounts() != "", "umount(8) for %+v", c)
	}
}

func TestNetworkMountsGoThroughTheMounterPath(t *testing.T) {
	calls := wrapCommand(t, "containerized-mounter", "exit 0")

	require.NoError(t, mountutil.NewWithoutSystemd("containerized-mounter").Mount("server:/export", "/target", "nfs", []string{"ro"}))

	assert.Equal(t, "mount -t nfs -o ro server:/export /target\n", calls())
}

func TestAReadOnlyBindKeepsItsSourcesRestrictions(t *testing.T) {
	for _, mounter := range []mountutil.Interface{mountutil.New(""), mountutil.NewExec("")} {
		node := scratchnode.NewNode(t)
		source := node.Mount("tmpfs", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC|unix.MS_NOSYMFOLLOW, "", node.Host, "source")
		path := node.MountPoint()

		require.NoError(t, mounter.MountSensitiveWithoutSystemd(source, path, "", []string{"bind", "ro"}, nil))

		assert.Subset(t, strings.Split(node.Mounts(path)[0].Options, ","), []string{"ro", "nosuid", "nodev", "noexec", "nosymfollow"})
	}
}

func TestAFailedReadOnlyBindLeavesNoWritableMount(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.MountPoint()
	assert.Error(t, mountutil.NewWithoutSystemd("").Mount(node.DeadFUSE(node.Host, "dead").Path, path, "", []string{"bind", "ro"}))
	node.RequireMounted(0, path)

	wrapCommand(t, "mount", `case "$*" in *remount*) exit 32; esac`)
	assert.Error(t, mountutil.NewExec("").MountSensitiveWithoutSystemd(node.HostDir(), path, "", []string{"bind", "ro"}, nil))
	node.RequireMounted(0, path)
}

func TestSensitiveOptionsReachNoLogAndNoError(t *testing.T) {
	node := scratchnode.NewNode(t)
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(10)))
	klog.SetLoggerWithOptions(logger, klog.ContextualLogger(true))
	t.Cleanup(klog.ClearLogger)
	calls := wrapCommand(t, "mount", `echo "bad options: $*; password hunter2 was refused"; exit 32`)
	mounter := mountutil.NewWithoutSystemd("")

	require.NoError(t, mounter.MountSensitive("tmpfs", node.MountPoint(), "tmpfs", nil, []string{"size=424242"}))
	err := mounter.MountSensitive("//server/share", node.MountPoint(), "cifs", []string{"ro"}, []string{"username=alice,password=hunter2"})

	require.ErrorContains(t, err, "bad options")
	assert.Contains(t, calls(), "ro,username=alice,password=hunter2")
	log := logger.GetSink().(ktesting.Underlier).GetBuffer().String()
	require.Contains(t, log, "//server/share")
	for _, secret := range []string{"alice", "hunter2", "424242"} {
		assert.NotContains(t, err.Error()+log, secret)
	}
}

func TestFormatAndMountWorksOnOurMounter(t *testing.T) {
	node := scratchnode.NewNode(t)
	scratchnode.NeedProgram(t, "blkid")
	mounter := mountutil.NewSafeFormatAndMount(mountutil.NewWithoutSystemd(""), utilexec.New())
	device, path := node.Device(8), node.MountPoint()

	require.NoError(t, mounter.FormatAndMount(device, path, "ext4", nil))
	require.True(t, node.Claimed(device))

	cleanUp(t, node, path, mounter)
	assert.False(t, node.Claimed(device))
}

func TestUnmountReturnsOnAHungMount(t *testing.T) {
	node := scratchnode.NewNode(t)
	mounter := new(mountutil.Mounter)
	path := node.MountPoint()
	node.HungFUSE(path)
	require.NoError(t, testengine.SkippingWaits(func() error { return mounter.Unmount(path) }))
	node.RequireMounted(0, path)

	fuse := node.HungFUSE(node.Root, "plugins", "staged")
	node.BlockStatfs(node.Bind(fuse.Path, path))
	require.NoError(t, testengine.SkippingWaits(func() error { return mounter.Unmount(path) }))
	node.RequireMounted(0, path)

	require.True(t, fuse.Connected())

	// Unlike umount -f, it only detaches, so the other pods keep their connection.
	node.Hold(scratchnode.Here, scratchnode.Handle, node.Bind(fuse.Path, path))
	require.NoError(t, testengine.SkippingWaits(func() error { return mounter.UnmountWithForce(path, time.Millisecond) }))
	require.True(t, fuse.Connected())
	node.RequireMounted(0, path)
}
