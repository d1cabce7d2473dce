package loop

import (
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/holders"
)

// DeviceNumber returns the device's number as stat gives it, or 0 if the device has gone.
func (d Device) DeviceNumber() uint64 {
	number, _ := d.number()
	return number
}

// DetachOnceUnmounted is called before the device's file system is unmounted, and what it returns after.
// That detaches the device unless it is still mounted somewhere. On any failure the device stays attached.
func (d Device) DetachOnceUnmounted() (afterUnmount func()) {
	// An open device keeps its file, so after the second look its number cannot pass to somebody else.
	fd, err := d.open(unix.O_RDONLY)
	if err != nil {
		return func() {}
	}
	now, attached, err := look(d.Number)
	same := err == nil && attached && now.Backing == d.Backing
	return func() {
		defer dirfd.Close(fd)
		if claimed, err := holders.Claimed(dirfd.ProcPath(fd)); same && err == nil && !claimed {
			_ = unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0)
		}
	}
}
