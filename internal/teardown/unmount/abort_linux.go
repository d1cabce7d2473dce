package unmount

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
)

// Abort fails all requests to the server of the mount with that ID, which is on top at the entry.
// It hits every bind of the same connection, in other pods too. It unmounts nothing.
func Abort(e dirfd.Entry, mountID int) error {
	// MNT_FORCE aborts first and checks for holders second, so with this descriptor it stops after the abort.
	fd, err := unix.Openat(e.Dir, e.Name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("abort: %w", err)
	}
	defer dirfd.Close(fd)
	if id, err := dirfd.MountID(fd, ""); err != nil || id != mountID {
		return errors.New("abort: another mount is there now")
	}
	if err := unix.Unmount(dirfd.ProcPath(fd), unix.MNT_FORCE); err != nil && !errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("abort: %w", features.ExplainPrivilege(err))
	}
	return nil
}
