package holders

import (
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// OfDevice lists what can be seen to use a block device: processes, mounts, and devices built on it.
// It explains a refusal by the kernel, and is no proof that a device is free, so it skips what it cannot read.
func OfDevice(device uint64) []report.Holder {
	var found []report.Holder
	all, _ := tasks()
	for _, t := range all {
		fds, _ := numbersIn(t.dir + "/fd")
		if slices.ContainsFunc(fds, func(fd int) bool {
			info, err := at.StatTarget(t.dir + "/fd/" + strconv.Itoa(fd))
			return err == nil && info.Type == unix.S_IFBLK && info.Rdev == device
		}) {
			found = append(found, t.holder("open device"))
		}
	}
	number := mounttable.Device{Major: unix.Major(device), Minor: unix.Minor(device)}
	mounts, _ := mounttable.ReadFile(mounttable.OwnInfo)
	for _, m := range mounts {
		if m.Device == number {
			found = append(found, report.Holder{Name: m.Point, Use: "mount"})
		}
	}
	stacked, _ := os.ReadDir(fmt.Sprintf("/sys/dev/block/%d:%d/holders", number.Major, number.Minor))
	for _, entry := range stacked {
		found = append(found, report.Holder{Name: "/dev/" + entry.Name(), Use: "stacked device"})
	}
	return found
}
