package mountutil

import (
	own "github.com/unstick/unstick/internal/mount/mounter"
	"github.com/unstick/unstick/internal/sys/engine"
)

// CleanupBroken is Cleanup for a caller who is about to ask the mount's owner to unmount it, as the kubelet asks a driver.
// It takes only what the owner could not look at: a mount that is dead for good, or has answered nothing for 10 s.
// For the last mount of a FUSE file system it waits 2 minutes, since the daemon ends with that.
//
// A mount that answers in that time stays, also if it answers with an error, and so does the mount point. Each layer of
// a stack is judged by itself. The result says whether anything was unmounted.
func CleanupBroken(path string, mounter Interface) (bool, error) {
	return own.CleanupBroken(engine.Default(), path, mounter)
}
