package scratchnode

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// XFSDisk mounts a new XFS disk, and returns its device.
func (n *Node) XFSDisk(path ...string) string {
	n.t.Helper()
	const smallest = 300
	device := n.Device(smallest)
	n.Run("mkfs.xfs", "-q", device)
	n.Mount(device, "xfs", 0, "", path...)
	return device
}

// ShutDownDisk shuts down the ext4 or XFS at path, as a lost disk does.
func (n *Node) ShutDownDisk(path string) {
	n.t.Helper()
	dir, err := os.Open(path)
	n.Must(err)
	defer dir.Close()
	const shutDown, withoutFlush = 0x8004587d, 2
	n.Must(unix.IoctlSetPointerInt(int(dir.Fd()), shutDown, withoutFlush))
}

// FailToReadOnly has the ext4 at path meet an error, which makes it read-only under its writable mounts.
func (n *Node) FailToReadOnly(path string) {
	n.t.Helper()
	n.Must(unix.Mount("", path, "", unix.MS_REMOUNT, "errors=remount-ro"))
	var st unix.Stat_t
	n.Must(unix.Stat(path, &st))
	device, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(st.Dev), unix.Minor(st.Dev)))
	n.Must(err)
	n.Must(os.WriteFile(filepath.Join("/sys/fs/ext4", filepath.Base(device), "trigger_fs_error"), []byte("a test"), 0))
}

// UnreadableDevice returns a device that holds an ext4 file system, and whose every read fails.
func (n *Node) UnreadableDevice() string {
	n.t.Helper()
	store := filepath.Join(n.Base, "images", fmt.Sprint("store", n.next()))
	n.Disk(store)
	image := n.Write("", store, "image")
	n.Must(os.Truncate(image, 4<<20))
	n.Run("mkfs.ext4", "-q", "-O", "^has_journal", image)
	device := n.Losetup(image)
	n.ShutDownDisk(store)
	// Something such as udev may have read it meanwhile.
	n.Run("blockdev", "--flushbufs", device)
	return device
}
