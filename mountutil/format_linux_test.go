package mountutil_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"
	"k8s.io/utils/exec"
	testingexec "k8s.io/utils/exec/testing"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

// mkfsWatcher notes whether a disk was formatted.
type mkfsWatcher struct {
	exec.Interface
	ran bool
}

func (w *mkfsWatcher) Command(name string, args ...string) exec.Cmd {
	w.ran = w.ran || strings.HasPrefix(name, "mkfs")
	return w.Interface.Command(name, args...)
}

func guardedMounter() (*mountutil.SafeFormatAndMount, *mkfsWatcher) {
	watcher := &mkfsWatcher{Interface: exec.New()}
	return &mountutil.SafeFormatAndMount{Interface: mountutil.NewWithoutSystemd(""), Exec: watcher}, watcher
}

func overwrite(t *testing.T, device string, data []byte) {
	t.Helper()
	file, err := os.OpenFile(device, os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.Write(data)
	require.NoError(t, err)
	require.NoError(t, file.Sync())
	require.NoError(t, file.Close())
}

func requireRefusal(t *testing.T, node *scratchnode.Node, device string) error {
	t.Helper()
	mounter, watcher := guardedMounter()
	path := node.MountPoint()
	for _, err := range []error{
		mounter.FormatAndMount(device, path, "ext4", nil),
		mounter.FormatAndMountSensitive(device, path, "xfs", nil, []string{"noatime"}),
		mounter.FormatAndMountSensitiveWithFormatOptions(device, path, "", nil, nil, []string{"-q"}),
	} {
		var refusal mountutil.MountError
		require.ErrorAs(t, err, &refusal)
		assert.Equal(t, mountutil.GetDiskFormatFailed, refusal.Type)
		assert.ErrorContains(t, err, mountutil.ErrNotBlank.Error())
	}
	require.False(t, watcher.ran, "mkfs ran")
	node.RequireMounted(0, path)
	_, err := mounter.GetDiskFormat(device)
	require.ErrorIs(t, err, mountutil.ErrNotBlank)
	return err
}

func TestGuardFormatRefusesADiskThatCannotBeRead(t *testing.T) {
	node := scratchnode.NewNode(t)
	assert.ErrorIs(t, requireRefusal(t, node, node.UnreadableDevice()), unix.EIO)
	assert.ErrorIs(t, requireRefusal(t, node, filepath.Join(node.Base, "missing")), unix.ENOENT)
	assert.ErrorContains(t, requireRefusal(t, node, node.Device(0)), "size is 0")
}

func TestGuardFormatRefusesADamagedFileSystem(t *testing.T) {
	const superblock, wholeStart = 2048, 4 << 20
	for name, c := range map[string]struct {
		megabytes, grownTo int64
		mkfs               string
		zeroed             int
	}{
		"ext4 of one group":     {8, 0, "mkfs.ext4 -O ^has_journal", superblock},
		"ext4 of one 4K group":  {64, 0, "mkfs.ext4 -b 4096", superblock},
		"ext4 with 1K blocks":   {32, 0, "mkfs.ext4 -b 1024", wholeStart},
		"ext4 with 4K blocks":   {512, 0, "mkfs.ext4 -b 4096", wholeStart},
		"ext4 with bigalloc":    {4096, 0, "mkfs.ext4 -b 4096 -O bigalloc,^has_journal", wholeStart},
		"ext3":                  {32, 0, "mkfs.ext3", superblock},
		"XFS":                   {301, 0, "mkfs.xfs", wholeStart},
		"XFS on stripes":        {2048, 0, "mkfs.xfs -d su=64k,sw=4", wholeStart},
		"XFS of 16 groups":      {2000, 0, "mkfs.xfs -d agcount=16", wholeStart},
		"XFS on a grown disk":   {1024, 1777, "mkfs.xfs -d agcount=4", wholeStart},
		"XFS with a group size": {400, 0, "mkfs.xfs -d agsize=77m", 512},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			image := node.Write("", node.Host, "image")
			node.Must(os.Truncate(image, c.megabytes<<20))
			mkfs := strings.Fields(c.mkfs)
			node.Run(mkfs[0], append(mkfs[1:], "-q", image)...)
			node.Must(os.Truncate(image, max(c.megabytes, c.grownTo)<<20))
			device := node.Losetup(image)
			overwrite(t, device, make([]byte, c.zeroed))

			assert.ErrorContains(t, requireRefusal(t, node, device), "damaged file system")
		})
	}
}

func TestGuardFormatsAdviceBringsTheFilesBack(t *testing.T) {
	for _, fstype := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(fstype, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			scratchnode.NeedProgram(t, "mkfs."+fstype)
			mounter, _ := guardedMounter()
			device, path := node.Device(300), node.MountPoint()
			require.NoError(t, mounter.FormatAndMount(device, path, fstype, nil))
			node.Fill(path, "orders.db")
			node.Must(unix.Unmount(path, 0))
			overwrite(t, device, make([]byte, map[string]int{"ext4": 2048, "xfs": 512, "btrfs": 68 << 10}[fstype]))

			advice := strings.Fields(regexp.MustCompile(`run "(.*?)"`).FindStringSubmatch(requireRefusal(t, node, device).Error())[1])
			if fstype != "xfs" {
				advice = slices.Insert(advice, len(advice)-1, "-y")
			}
			output, _ := exec.New().Command(advice[0], advice[1:]...).CombinedOutput() // e2fsck exits with 1 after a repair

			require.NoError(t, mounter.FormatAndMount(device, path, fstype, nil), "%s", output)
			node.RequireIntact(path)
		})
	}
}

func TestGuardFormatFormatsABlankDiskOnce(t *testing.T) {
	noise := make([]byte, 16<<20)
	// A fixed seed, because some noise looks like a short signature to blkid.
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it never fails
	for name, content := range map[string][]byte{"zeros": nil, "encrypted": noise} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			device, path := node.Device(16), node.MountPoint()
			overwrite(t, device, content)
			mounter, watcher := guardedMounter()

			require.NoError(t, mounter.FormatAndMount(device, path, "ext4", nil))
			require.True(t, watcher.ran)
			node.Fill(path, "orders.db")
			node.Must(unix.Unmount(path, 0))
			require.NoError(t, mounter.FormatAndMount(device, path, "ext4", nil))

			node.RequireIntact(path)
		})
	}
}

func TestGuardFormatDoesNotTakeBlkidsWordForAnIntactDisk(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.MountPoint()
	device := node.Disk(path)
	node.Must(unix.Unmount(path, 0))
	// The first is a read that failed once, and the second the same on a partition.
	for _, exit := range []error{testingexec.FakeExitError{Status: 2}, nil} {
		blkid := &testingexec.FakeCmd{CombinedOutputScript: []testingexec.FakeAction{func() ([]byte, []byte, error) { return nil, nil, exit }}}
		fake := &testingexec.FakeExec{CommandScript: []testingexec.FakeCommandAction{func(string, ...string) exec.Cmd { return blkid }}}

		_, err := mountutil.NewSafeFormatAndMount(nil, mountutil.GuardFormat(fake)).GetDiskFormat(device)

		assert.ErrorIs(t, err, mountutil.ErrNotBlank)
		assert.ErrorContains(t, err, "blkid missed")
	}
}

func TestGuardFormatLeavesOtherCommandsAlone(t *testing.T) {
	scratchnode.NeedProgram(t, "blkid")
	_, err := mountutil.GuardFormat(nil).Command("blkid", "-s", "UUID", filepath.Join(t.TempDir(), "missing")).CombinedOutput()

	var exit exec.ExitError
	require.ErrorAs(t, err, &exit)
	assert.Equal(t, 2, exit.ExitStatus())
}

// usedDevice returns a device with a file system that is not mounted.
func usedDevice(node *scratchnode.Node, fstype string) string {
	device := node.Device(300)
	node.Run("mkfs."+fstype, "-q", device)
	return device
}

func TestADiskThatWipefsHasClearedIsFormatted(t *testing.T) {
	for _, fstype := range []string{"ext2", "ext4", "xfs", "btrfs"} {
		t.Run(fstype, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			device, path := usedDevice(node, fstype), node.MountPoint()
			node.Run("wipefs", "--all", device)

			format, err := mount.NewSafeFormatAndMount(nil, mountutil.GuardFormat(nil)).GetDiskFormat(device)
			require.NoError(t, err)
			assert.Empty(t, format)
			mounter, watcher := guardedMounter()
			require.NoError(t, mounter.FormatAndMount(device, path, "ext4", nil))

			assert.True(t, watcher.ran)
			node.RequireMounted(1, path)
		})
	}
}

func TestANewVolumeIsFormattedDespiteAnEarlierOwnersTraces(t *testing.T) {
	node := scratchnode.NewNode(t)
	device, path := usedDevice(node, "ext4"), node.MountPoint()
	overwrite(t, device, make([]byte, 4096))
	for _, e := range []exec.Interface{exec.New(), mountutil.GuardFormat(nil)} {
		mounter := mountutil.NewSafeFormatAndMount(mountutil.New(""), e, mountutil.WithMaxConcurrentFormat(1, time.Minute))

		_, err := mounter.AssumeNew().GetDiskFormat(device)
		require.NoError(t, err)
		_, err = mounter.GetDiskFormat(device)
		require.ErrorIs(t, err, mountutil.ErrNotBlank, "the original stays guarded")
		_, err = mounter.AssumeNew().GetDiskFormat(device + "-missing")
		require.ErrorIs(t, err, mountutil.ErrNotBlank)
	}
	mounter, _ := guardedMounter()
	require.NoError(t, mounter.AssumeNew().FormatAndMount(device, path, "ext4", nil))
	node.Fill(path, "orders.db")
	node.Must(unix.Unmount(path, 0))

	require.NoError(t, mounter.AssumeNew().FormatAndMount(device, path, "ext4", nil))
	node.RequireIntact(path)
}

func TestALogicalVolumeIsFormattedDespiteTheTracesInItsExtents(t *testing.T) {
	node := scratchnode.NewNode(t)
	device := usedDevice(node, "ext4")
	overwrite(t, device, make([]byte, 4096)) // as lvcreate does
	mounter, _ := guardedMounter()

	// Not every kernel has the device mapper, so the loop device gets its entry in sysfs.
	var st unix.Stat_t
	node.Must(unix.Stat(device, &st))
	entry := node.Mkdir(node.Base, "sysfs")
	sysfs := fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(st.Rdev), unix.Minor(st.Rdev))
	node.Must(unix.Mount(entry, sysfs, "", unix.MS_BIND, ""))
	defer func() { node.Must(unix.Unmount(sysfs, unix.MNT_DETACH)) }()

	node.Write("mpath-3600\n", entry, "dm", "uuid")
	_, err := mounter.GetDiskFormat(device)
	require.ErrorIs(t, err, mountutil.ErrNotBlank)
	node.Write("LVM-Zx81\n", entry, "dm", "uuid")
	_, err = mounter.GetDiskFormat(device)
	require.NoError(t, err)
}

// ownCommands wraps each command in a type of its own, as a driver's logging does.
type ownCommands struct{ exec.Interface }

func (o ownCommands) Command(name string, args ...string) exec.Cmd {
	return struct{ exec.Cmd }{o.Interface.Command(name, args...)}
}

func TestAnExecWithItsOwnCommandsIsGuardedOnARealDevice(t *testing.T) {
	node := scratchnode.NewNode(t)
	device := usedDevice(node, "ext4")
	overwrite(t, device, make([]byte, 4096))

	_, err := mountutil.NewSafeFormatAndMount(nil, ownCommands{exec.New()}).GetDiskFormat(device)

	assert.ErrorIs(t, err, mountutil.ErrNotBlank)
}

func TestAFakeExecSeesUpstreamsCalls(t *testing.T) {
	node := scratchnode.NewNode(t)
	script := func(calls *[][]string) exec.Interface {
		fake := new(testingexec.FakeExec)
		for _, exit := range []error{testingexec.FakeExitError{Status: 2}, nil} {
			fake.CommandScript = append(fake.CommandScript, func(name string, args ...string) exec.Cmd {
				*calls = append(*calls, append([]string{name}, args...))
				return &testingexec.FakeCmd{CombinedOutputScript: []testingexec.FakeAction{func() ([]byte, []byte, error) { return nil, nil, exit }}}
			})
		}
		return fake
	}
	// A test's made-up device, such as /dev/sda, may well exist on the machine that runs it.
	for _, device := range []string{"/dev/made-up", "relative", node.Write("", node.Host, "empty"), unmountedDisk(node)} {
		var theirs, ours [][]string
		require.NoError(t, (&mount.SafeFormatAndMount{Interface: mount.NewFakeMounter(nil), Exec: script(&theirs)}).FormatAndMount(device, "/mnt", "", nil))
		require.NoError(t, (&mountutil.SafeFormatAndMount{Interface: mount.NewFakeMounter(nil), Exec: script(&ours)}).FormatAndMount(device, "/mnt", "", nil))

		assert.Len(t, theirs, 2)
		assert.Equal(t, theirs, ours)
	}
}
