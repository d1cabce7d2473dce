package scratchnode

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Run runs a program, and returns its output without the last newline.
func (n *Node) Run(program string, args ...string) string {
	n.t.Helper()
	NeedProgram(n.t, program)
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		n.Must(fmt.Errorf("%s %q: %w: %s", program, args, err, stderr.String()))
	}
	return strings.TrimSuffix(string(output), "\n")
}

// Losetup attaches a loop device to a file as a stock kubelet does, and returns the device.
func (n *Node) Losetup(file string) string {
	n.t.Helper()
	NeedRoot(n.t)
	return n.Run("losetup", "--find", "--show", file)
}

// Device makes a block device, and returns a node for it that belongs to the scratch machine and may be removed.
func (n *Node) Device(megabytes int64) string {
	n.t.Helper()
	name := "sd" + strconv.Itoa(n.next())
	image := n.Write("", n.Base, "images", name)
	n.Must(os.Truncate(image, megabytes<<20))
	var st unix.Stat_t
	n.Must(unix.Stat(n.Losetup(image), &st))
	// A tmpfs of its own, whose device number identifies our loops after they have lost their paths.
	dev := filepath.Join(n.Base, "dev")
	if n.devices == 0 {
		var dir unix.Stat_t
		n.Must(unix.Stat(n.Tmpfs(dev), &dir))
		n.devices = dir.Dev
	}
	n.Must(unix.Mknod(filepath.Join(dev, name), unix.S_IFBLK|0o600, int(st.Rdev)))
	return filepath.Join(dev, name)
}

// Disk mounts a new ext4 disk, and returns its device.
func (n *Node) Disk(path ...string) string {
	n.t.Helper()
	device := n.Device(8)
	n.Run("mkfs.ext4", "-q", "-O", "^has_journal", device)
	n.Mount(device, "ext4", 0, "", path...)
	return device
}

// Claimed reports whether a file system, in any namespace, still has the device open.
func (n *Node) Claimed(device string) bool {
	n.t.Helper()
	fd, err := unix.Open(device, unix.O_RDONLY|unix.O_EXCL|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EBUSY) {
		return true
	}
	n.Must(err)
	n.Must(unix.Close(fd))
	return false
}

// Loop is an attached loop device.
type Loop struct {
	Device string
	// Backing is the text of backing_file.
	Backing string
}

// Loops returns the loop devices of this node, and no others: those on its files, and on the nodes from Device.
func (n *Node) Loops() []Loop {
	n.t.Helper()
	files, err := filepath.Glob("/sys/block/loop*/loop/backing_file")
	n.Must(err)
	var loops []Loop
	for _, file := range files {
		text, _ := os.ReadFile(file) // it may have been detached meanwhile
		l := Loop{Device: "/dev/" + strings.Split(file, "/")[3], Backing: strings.TrimSuffix(string(text), "\n")}
		pathless := strings.TrimSuffix(l.Backing, " (deleted)") == "/"
		if within(l.Backing, n.Base) || pathless && n.devices != 0 && statusOf(l.Device).Device == n.devices {
			loops = append(loops, l)
		}
	}
	return loops
}

// PodLoops returns the node's loop devices, without those that stand in for its disks.
func (n *Node) PodLoops() []Loop {
	n.t.Helper()
	return slices.DeleteFunc(n.Loops(), func(l Loop) bool { return within(l.Backing, filepath.Join(n.Base, "images")) })
}

func statusOf(device string) unix.LoopInfo64 {
	if file, err := os.Open(device); err == nil {
		defer file.Close()
		if info, err := unix.IoctlLoopGetStatus64(int(file.Fd())); err == nil {
			return *info
		}
	}
	return unix.LoopInfo64{}
}

// detachLoops marks each loop for its last close, which comes when the node's mounts and other loops go.
func (n *Node) detachLoops() {
	n.t.Helper()
	for _, l := range n.Loops() {
		file, err := os.Open(l.Device)
		if err != nil {
			continue // it was already on its way out
		}
		// An open device keeps its file, so after this check the number cannot pass to somebody else.
		if slices.ContainsFunc(n.Loops(), func(again Loop) bool { return again.Device == l.Device }) {
			_ = unix.IoctlSetInt(int(file.Fd()), unix.LOOP_CLR_FD, 0) // likewise
		}
		n.Must(file.Close())
	}
}
