package mountns

import (
	"fmt"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
)

// OnSpareThread runs work on a thread that has its own root and working directory, and ends with the work.
func OnSpareThread(work func() error) (err error) {
	deadline.Go(func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// /proc/self shows the main thread, so that one must stay where it is.
			// While it is locked here, the next goroutine gets another.
			defer runtime.UnlockOSThread()
			err = OnSpareThread(work)
		} else if denied := unix.Unshare(unix.CLONE_FS); denied != nil {
			err = fmt.Errorf("unshare is denied: %w", denied)
		} else {
			err = work()
		}
	}).Wait()
	return err
}

// Unshare gives the thread a copy of its mount namespace, which is still a peer of the original.
func Unshare() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("unshare is denied: %w", err)
	}
	return nil
}

// Isolate must succeed before anything is unmounted in a new namespace: otherwise the unmount reaches the host.
func Isolate() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make a new mount namespace private: %w", err)
	}
	return nil
}

// OpenInPrivateCopy runs open on a spare thread, in a copy of the mount namespace from which nothing propagates.
// The descriptor that it returns keeps its file system alive, and no mount of the real namespace busy.
//
// enter sets the thread's working directory. That is moved to the copy of its mount, which no descriptor is.
func OpenInPrivateCopy(enter func() error, open func() (int, error)) (fd int, err error) {
	err = OnSpareThread(func() error {
		if err := enter(); err != nil {
			return err
		}
		defer unix.Chdir("/") //nolint:errcheck // it only lets go of that mount sooner than the thread's end does
		if err := Unshare(); err != nil {
			return err
		}
		if err := Isolate(); err != nil {
			return err
		}
		// The other copies would keep their file systems alive for a moment after the thread has ended.
		defer unix.Unmount("/", unix.MNT_DETACH) //nolint:errcheck // they go with the thread in any case
		fd, err = open()
		return err
	})
	return fd, err
}

// OpenCopy returns an O_PATH descriptor of a private copy of the mount at path.
// It is open_tree(2) for a process that may not call that.
func OpenCopy(path string) (int, error) {
	return OpenInPrivateCopy(
		func() error { return unix.Chdir(filepath.Dir(path)) },
		func() (int, error) { return unix.Open(filepath.Base(path), unix.O_PATH|unix.O_CLOEXEC, 0) },
	)
}
