package holders

import (
	"errors"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/blockdev"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Claimed reports whether a file system, in any namespace, or anything else has the block device at that node
// for its own. It is the kernel's word. A device that has vanished is not claimed.
func Claimed(node string) (bool, error) {
	info, err := dirfd.StatTarget(node)
	if err != nil {
		return false, err
	}
	if info.Type != unix.S_IFBLK {
		return false, unix.ENOTBLK
	}
	switch fd, err := unix.Open(node, unix.O_RDONLY|unix.O_EXCL|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); {
	case err == nil:
		dirfd.Close(fd)
		return false, nil
	case errors.Is(err, unix.ENXIO), errors.Is(err, unix.ENODEV):
		return false, nil
	case errors.Is(err, unix.EBUSY):
		return true, nil
	default:
		return false, err
	}
}

// OfDevice lists what can be seen to use a block device: processes, mounts, and devices built on it.
// It explains a refusal by the kernel, and is no proof that a device is free, so it skips what it cannot read.
func (s *Scanner) OfDevice(device uint64) []report.Holder {
	var found []report.Holder
	all, _ := tasks()
	for _, t := range all {
		fds, _ := numbersIn(t.dir + "/fd")
		if slices.ContainsFunc(fds, func(fd int) bool {
			info, err := dirfd.StatTarget(t.dir + "/fd/" + strconv.Itoa(fd))
			return err == nil && info.Type == unix.S_IFBLK && info.Rdev == device
		}) {
			found = append(found, t.holder("open device"))
		}
	}
	if table, err := s.mounts.Read(); err == nil {
		for _, m := range table.Of(mounttable.DeviceOf(device)) {
			found = append(found, report.Holder{Name: m.Point, Use: "mount"})
		}
	}
	for _, name := range blockdev.Stacked(device) {
		found = append(found, report.Holder{Name: "/dev/" + name, Use: "stacked device"})
	}
	return found
}
