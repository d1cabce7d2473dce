package wake

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mountns"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// pin is a clone of a mount that is attached nowhere. A driver, or a release, may take a silent mount away while the
// kubelet still waits in it, and then no path is left to force. The pin keeps a way to the file system, and keeps
// its device number from being reused. It makes no mount busy.
type pin struct {
	mu sync.Mutex
	fd int
}

const cloneFlags = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_NO_AUTOMOUNT | unix.AT_SYMLINK_NOFOLLOW

// newPin asks nothing of m's server. The caller sees to it that no other server's mount is on the way.
// There is neither a pin nor an error if the mount has gone since the table was read.
func newPin(m *mounttable.Mount) (*pin, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, m.Point, cloneFlags)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINVAL) {
		return nil, nil
	} else if err != nil {
		return nil, report.PathError("clone", m.Point, err)
	}
	// Without the mount, this is a clone of the node's own disk.
	if device, err := dirfd.TargetDevice(dirfd.ProcPath(fd)); err != nil || device != unix.Mkdev(m.Device.Major, m.Device.Minor) {
		dirfd.Close(fd)
		return nil, report.PathError("clone", m.Point, err)
	}
	return &pin{fd: fd}, nil
}

// open returns a descriptor for the caller to close.
func (p *pin) open() (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return dirfd.Dup(p.fd)
}

// close does not wait: this may be the last mount, and NFS then says goodbye to a server that is away.
func (p *pin) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	go dirfd.Close(p.fd)
	p.fd = -1
}

// force ends the calls that are under way. On FUSE it ends the connection for good. On NFS the next call waits again.
//
// The kernel forces only a mount of the caller's namespace, so the clone is attached in one that is thrown away.
// A clone can be attached only once, so a clone of it becomes the pin.
func (p *pin) force() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return mountns.OnSpareThread(func() error {
		if err := attachPrivately(p.fd); err != nil {
			return err
		}
		// The copies of the node's mounts would keep their file systems alive for a moment after the thread has ended.
		defer unix.Unmount("/", unix.MNT_DETACH) //nolint:errcheck // they go with the thread in any case
		next, err := unix.OpenTree(p.fd, "", cloneFlags|unix.AT_EMPTY_PATH)
		if err != nil {
			return fmt.Errorf("clone the mount again: %w", err)
		}
		attached := p.fd
		defer dirfd.Close(attached)
		p.fd = next
		// MNT_FORCE ends the calls first and checks for holders second, so with our descriptor it stops in between.
		if err := unix.Unmount(dirfd.ProcPath(attached), unix.MNT_FORCE); err != nil && !errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("force the mount: %w", err)
		}
		return nil
	})
}

// attachPrivately moves the thread to a new namespace, and attaches the clone there.
func attachPrivately(clone int) error {
	// Any directory that the thread no longer needs would do.
	const anywhere = "/sys"
	if err := mountns.Unshare(); err != nil {
		return err
	}
	if err := mountns.Isolate(); err != nil {
		return err
	}
	if err := unix.MoveMount(clone, "", unix.AT_FDCWD, anywhere, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("attach a clone of the mount: %w", err)
	}
	return mountns.Isolate() // the clone is a peer of the mount that it was made of
}
