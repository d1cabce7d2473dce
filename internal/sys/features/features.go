// Package features decides between the newer system calls and their fallbacks.
package features

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
)

// Feature is something that a supported kernel may lack, or that seccomp may deny.
type Feature string

// The features that have a fallback.
const (
	FileHandle    Feature = "file_handle"    // name_to_handle_at, which a kernel may be built without
	OpenTree      Feature = "open_tree"      // Linux 5.2
	Openat2       Feature = "openat2"        // Linux 5.6
	Statx         Feature = "statx"          // with mount IDs, Linux 5.8
	StableTable   Feature = "stable_table"   // mountinfo skips no line while it changes, Linux 5.8
	LoopConfigure Feature = "loop_configure" // Linux 5.8
	MountSetattr  Feature = "mount_setattr"  // Linux 5.12
	MoveBeneath   Feature = "move_beneath"   // MOVE_MOUNT_BENEATH, Linux 6.5
	Statmount     Feature = "statmount"      // Linux 6.8
)

var disabled = strings.Split(os.Getenv("UNSTICK_DISABLE"), ",")

// Try reports whether to try f. UNSTICK_DISABLE, a list of features or "all", forces the fallbacks.
func Try(f Feature) bool {
	return !slices.Contains(disabled, string(f)) && !slices.Contains(disabled, "all")
}

// Unavailable reports whether err is how an old kernel or a seccomp filter refuses a system call.
// The answer is never remembered: EPERM can be about one file, and a refused call costs little.
func Unavailable(err error) bool {
	return errors.Is(err, syscall.ENOSYS) || errors.Is(err, syscall.EPERM)
}
