package loop

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
)

// open opens the device. A container's /dev lacks the nodes of devices made after it started, so it makes one.
func (d Device) open(flags int) (int, error) {
	number, err := d.number()
	if err != nil {
		return -1, err
	}
	return openNode(d.Path(), flags, unix.S_IFBLK, number)
}

func openNode(path string, flags int, fileType uint32, number uint64) (int, error) {
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		if err := unix.Mknod(path, fileType|0o660, int(number)); err != nil && !errors.Is(err, unix.EEXIST) {
			return -1, fmt.Errorf("%s is missing and cannot be made: %s", path, err.Error())
		}
		fd, err = unix.Open(path, flags|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: path, Err: err}
	}
	if info, err := dirfd.Stat(fd, ""); err != nil || info.Type != fileType || info.Rdev != number {
		dirfd.Close(fd)
		return -1, fmt.Errorf("%s is not the node of device %d:%d", path, unix.Major(number), unix.Minor(number))
	}
	return fd, nil
}

// Status is what the kernel recorded of a loop's file. It outlives the file's path.
type Status struct {
	// Name is whatever the attacher put in lo_file_name.
	Name     string
	Dev, Ino uint64
}

// detached reports whether err says that a device has no file, or no longer exists.
func detached(err error) bool {
	return errors.Is(err, unix.ENXIO) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV)
}

// Status asks the device for its status, and waits as long as a probe would.
// The ioctl asks the backing file's file system, and blocks if that is hung.
func (l *Manager) Status(ctx context.Context, d Device) (Status, error) {
	const op = "loop.Status"
	if l.guard.BlockedFor(op, d.Path()) > deadline.Probe {
		return Status{}, context.DeadlineExceeded
	}
	ctx, cancel := l.guard.WithTimeout(ctx, deadline.Probe)
	defer cancel()
	return deadline.Ask(ctx, l.guard, op, d.Path(), func() (Status, error) {
		fd, err := d.open(unix.O_RDONLY)
		if err != nil {
			return Status{}, err
		}
		defer dirfd.Close(fd)
		return statusOf(fd)
	})
}

func statusOf(fd int) (Status, error) {
	info, err := unix.IoctlLoopGetStatus64(fd)
	if err != nil {
		return Status{}, err
	}
	return Status{Name: unix.ByteSliceToString(info.File_name[:]), Dev: info.Device, Ino: info.Inode}, nil
}
