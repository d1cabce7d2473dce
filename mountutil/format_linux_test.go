package mountutil_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/utils/exec"
	testingexec "k8s.io/utils/exec/testing"

	"github.com/unstick/unstick/internal/faults"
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
	return mountutil.NewSafeFormatAndMount(mountutil.NewWithoutSystemd(""), mountutil.GuardFormat(watcher)), watcher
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

func requireRefusal(t *testing.T, node *faults.Node, device string) error {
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
	node := faults.NewNode(t)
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
			node := faults.NewNode(t)
			image := node.Write("", node.Host, "image")
			node.Must(os.Truncate(image, c.megabytes<<20))
			mkfs := strings.Fields(c.mkfs)
			node.Run(mkfs[0], append(mkfs[1:], "-q", image)...)
			node.Must(os.Truncate(image, max(c.megabytes, c.grownTo)<<20))
			device := node.Losetup(image)
			overwrite(t, device, make([]byte, c.zeroed))

			assert.ErrorContains(t, requireRefusal(t, node, device), "damaged or wiped")
		})
	}
}

func TestGuardFormatsAdviceBringsTheFilesBack(t *testing.T) {
	for _, fstype := range []string{"ext4", "xfs"} {
		t.Run(fstype, func(t *testing.T) {
			node := faults.NewNode(t)
			faults.NeedProgram(t, "mkfs."+fstype)
			mounter, _ := guardedMounter()
			device, path := node.Device(300), node.MountPoint()
			require.NoError(t, mounter.FormatAndMount(device, path, fstype, nil))
			node.Fill(path, "orders.db")
			node.Must(unix.Unmount(path, 0))
			node.Run("wipefs", "--all", device)

			advice := strings.Fields(regexp.MustCompile(`run "(.*?)"`).FindStringSubmatch(requireRefusal(t, node, device).Error())[1])
			if fstype == "ext4" {
				advice = append(advice, "-y")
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
			node := faults.NewNode(t)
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
	node := faults.NewNode(t)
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
	faults.NeedProgram(t, "blkid")
	_, err := mountutil.GuardFormat(nil).Command("blkid", "-s", "UUID", filepath.Join(t.TempDir(), "missing")).CombinedOutput()

	var exit exec.ExitError
	require.ErrorAs(t, err, &exit)
	assert.Equal(t, 2, exit.ExitStatus())
}
