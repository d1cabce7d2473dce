package mountutil

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/mounter"
	"github.com/unstick/unstick/internal/report"
)

// Probe asks the file system that is mounted at path whether it answers, until ctx's deadline or else for 2 s.
// The error is for bad input and for a probe that could not be made; a dead or hung mount is a result.
// However often a hung mount is probed, it blocks one thread.
func Probe(ctx context.Context, path string) (Health, error) {
	result, err := mounter.ProbeMountPoint(ctx, path)
	if err != nil {
		return Unknown, report.PathError("probe", path, err)
	}
	return result.Health, nil
}

// DeviceReleased reports whether no file system has the block device mounted, in any namespace, and nothing else
// has claimed it. That is the proof to get before a detach. A node whose device has vanished is released.
func DeviceReleased(device string) (bool, error) {
	_, err := at.Clean(device)
	if err == nil {
		err = claim(device)
	}
	switch {
	case err == nil, errors.Is(err, unix.ENXIO), errors.Is(err, unix.ENODEV):
		return true, nil
	case errors.Is(err, unix.EBUSY):
		return false, nil
	}
	// That includes a missing node, which in a container says nothing about the device.
	return false, report.PathError("check", device, err)
}

func claim(device string) error {
	info, err := at.StatTarget(device)
	if err != nil {
		return err
	}
	if info.Type != unix.S_IFBLK {
		return unix.ENOTBLK
	}
	fd, err := unix.Open(device, unix.O_RDONLY|unix.O_EXCL|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		at.Close(fd)
	}
	return err
}
