package health

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kernel"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
)

// A question is system calls on a path. A probe has two: no cache answers the first, so it shows whether
// the server is there. The second finds the faults that the first does not.
type question func(path string) error

func questionsFor(m *mounttable.Mount) (first, second question) {
	switch {
	case m.IsFUSE() && hasStatx():
		// Not statfs first: a server need not implement it, and on another user's mount it succeeds without the server.
		return getattr, func(path string) error {
			if statfs(path) == nil {
				return nil
			}
			return getattr(path) // a server that fails only statfs still serves its users
		}
	case m.MayHoldDisk():
		return statfs, func(path string) error {
			if err := getattr(path); err != nil {
				return err
			}
			// An ext4 that has shut down still answers statfs, stat and a listing.
			if _, err := unix.Getxattr(path, "user.unstick", nil); errors.Is(err, unix.EIO) {
				return err
			}
			return nil
		}
	}
	// CIFS and Ceph, on older kernels, answer even a forced getattr from their caches.
	return statfs, getattr
}

var hasStatx = sync.OnceValue(func() bool {
	return !kernel.Unavailable(unix.Statx(unix.AT_FDCWD, "/", unix.AT_STATX_DONT_SYNC, 0, new(unix.Statx_t)))
})

func getattr(path string) error {
	return confirmed(func() error {
		if !hasStatx() {
			return unix.Stat(path, new(unix.Stat_t))
		}
		err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_FORCE_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_MODE, new(unix.Statx_t))
		if errors.Is(err, unix.EKEYEXPIRED) || errors.Is(err, unix.ENOKEY) {
			return unix.EACCES // root has no Kerberos ticket, which the mount's users may well have
		}
		return err
	})
}

func statfs(path string) error {
	err := confirmed(func() error { return unix.Statfs(path, new(unix.Statfs_t)) })
	if err != nil && judge(err).Health != report.Dead || errors.Is(err, unix.EKEYEXPIRED) || errors.Is(err, unix.ENOKEY) {
		return nil // that is an answer too, and getattr says the rest
	}
	return err
}

// confirmed asks again after an error, so that one failed request does not make a mount dead.
func confirmed(call func() error) error {
	if call() == nil {
		return nil
	}
	return call()
}
