package health

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// A question is system calls on a path.
type question func(path string) error

// questions are the two kinds that a probe can ask. No cache answers the first, so it shows whether the server is there.
type questions struct {
	first, second question
	// secondReachesServer says that no cache answers the second either, so that its answer ends a silence.
	secondReachesServer bool
	// secondFindsMore says that the second finds faults that the first does not.
	secondFindsMore bool
}

func questionsFor(m *mounttable.Mount) questions {
	switch {
	case m.IsFUSE() && hasStatx():
		// Not statfs first: a server need not implement it, and on another user's mount it succeeds without the server.
		return questions{first: getattrOfFUSE, second: statfs, secondReachesServer: true}
	case m.HasServer():
		// CIFS and Ceph, on older kernels, answer even a forced getattr from their caches.
		return questions{first: statfs, second: getattr, secondReachesServer: hasStatx() && (m.Type == "nfs" || m.Type == "nfs4"), secondFindsMore: true}
	}
	return questions{first: statfs, second: inspectLocal, secondFindsMore: true}
}

var hasStatx = sync.OnceValue(func() bool {
	return !features.Unavailable(unix.Statx(unix.AT_FDCWD, "/", unix.AT_STATX_DONT_SYNC, 0, new(unix.Statx_t)))
})

// getattrOfFUSE tells a connection that has ended, which fails every request, from a server that passes on its backend's ENOTCONN.
func getattrOfFUSE(path string) error {
	err := getattr(path)
	if isDisconnection(err) && !isDisconnection(unix.Statfs(path, new(unix.Statfs_t))) {
		return passingError{err}
	}
	return err
}

func getattr(path string) error {
	return askTwice(func() error {
		if !hasStatx() {
			return unix.Stat(path, new(unix.Stat_t))
		}
		err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_FORCE_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_MODE, new(unix.Statx_t))
		if lacksTicket(err) {
			return unix.EPERM
		}
		return err
	})
}

// lacksTicket reports whether root has no Kerberos ticket, which the mount's users may well have.
func lacksTicket(err error) bool {
	return errors.Is(err, unix.EKEYEXPIRED) || errors.Is(err, unix.ENOKEY)
}

func statfs(path string) error {
	err := askTwice(func() error { return unix.Statfs(path, new(unix.Statfs_t)) })
	var errno unix.Errno
	if errors.As(err, &errno) && inconclusive[errno] || lacksTicket(err) {
		return nil // that is an answer too, and getattr says the rest
	}
	return err
}

// inspectLocal returns what is wrong with a mount of a file system without a server, or nil.
func inspectLocal(path string) error {
	var st unix.Stat_t
	if err := askTwice(func() error { return unix.Stat(path, &st) }); err != nil {
		return err
	}
	// A deleted file can still be read and written, as the subPath of an updated configMap is.
	if st.Nlink == 0 && st.Mode&unix.S_IFMT == unix.S_IFDIR {
		return errDirectoryDeleted
	}
	// An ext4 that has shut down still answers statfs, stat and a listing.
	if _, err := unix.Getxattr(path, "user.unstick", nil); errors.Is(err, unix.EIO) {
		return err
	}
	return nil
}

// askTwice asks again after an error, so that one failed request does not make a mount dead.
func askTwice(call func() error) error {
	if answered(call) == nil {
		return nil
	}
	return answered(call)
}

// errForced is the kernel's ERESTARTSYS, with which an NFS call ends when somebody uses MNT_FORCE on its file system.
const errForced = unix.Errno(512)

// answered asks again after a force. That error is not the server's, and must not end its silence.
func answered(call func() error) error {
	for {
		if err := call(); !errors.Is(err, errForced) {
			return err
		}
	}
}
