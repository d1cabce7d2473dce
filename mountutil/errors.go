package mountutil

import "github.com/unstick/unstick/internal/sys/report"

var (
	// ErrPending means that data may still be on its way: an unmount is flushing, or a FUSE daemon has not answered
	// and so keeps its last mount. Call again later.
	ErrPending = report.ErrPending
	// ErrNotEmpty means that no mount is left at or under the path, and that the files beneath it were kept.
	ErrNotEmpty = report.ErrNotEmpty
)

// BusyError means that a mount or a loop device is in use, and was left in place.
// Find it with errors.As, in an error from any package of this module.
//
//	type BusyError struct {
//		// Path is the mount point, or the file behind the loop device.
//		Path string
//		// What names the thing in use, such as "ext4 on /dev/sdb".
//		What string
//		// Holders is empty when the kernel says busy and no holder can be seen from this process.
//		Holders []Holder
//	}
//
//	// Error contains "target is busy", which CSI drivers look for in upstream's errors.
//	func (e *BusyError) Error() string
//
//	// Unwrap returns syscall.EBUSY.
//	func (e *BusyError) Unwrap() error
type BusyError = report.BusyError

// Holder is a process, or a part of the kernel, that keeps a mount or a device in use.
//
//	type Holder struct {
//		// PID is 0 when the holder is no process.
//		PID int `json:"pid,omitempty"`
//		// Name is the process's command name, or names the device or mount that is the holder.
//		Name string `json:"name"`
//		// Use says how it holds on, such as "working directory" or "open file".
//		Use string `json:"use"`
//	}
//
//	// String gives a form such as "pid 4312 (backup, working directory)".
//	func (h Holder) String() string
type Holder = report.Holder
