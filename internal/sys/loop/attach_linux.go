package loop

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
)

const attachTries = 200

// Attach attaches a free loop device to the file, and stamps it.
func (f File) Attach(ctx context.Context) (Device, error) {
	info := unix.LoopInfo64{}
	copy(info.File_name[:], f.stamp)
	backing, err := unix.Open(f.Path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EROFS) || errors.Is(err, unix.EACCES) {
		info.Flags = unix.LO_FLAGS_READ_ONLY
		backing, err = unix.Open(f.Path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return Device{}, err
	}
	defer dirfd.Close(backing)

	const miscMajor, loopControlMinor = 10, 237
	control, err := openNode("/dev/loop-control", unix.O_RDWR, unix.S_IFCHR, unix.Mkdev(miscMajor, loopControlMinor))
	if err != nil {
		return Device{}, features.ExplainPrivilege(err)
	}
	defer dirfd.Close(control)

	for try := range attachTries {
		device := Device{Backing: f.Path}
		if device.Number, err = unix.IoctlRetInt(control, unix.LOOP_CTL_GET_FREE); err != nil {
			return Device{}, fmt.Errorf("find a free loop device: %w", err)
		}
		if err = device.configure(backing, &info); err == nil {
			return device, nil
		}
		// The number is not reserved, so another caller may have taken it. Jitter keeps the two apart.
		lostRace := errors.Is(err, unix.EBUSY) || detached(err)
		if !lostRace || !f.loops.guard.Sleep(ctx, rand.N(time.Duration(try+1)*200*time.Microsecond)) {
			break
		}
	}
	return Device{}, fmt.Errorf("set up a loop device: %w", err)
}

func (d Device) configure(backing int, info *unix.LoopInfo64) error {
	fd, err := d.open(unix.O_RDWR)
	if err != nil {
		return err
	}
	defer dirfd.Close(fd)
	if features.Try(features.LoopConfigure) {
		err := unix.IoctlLoopConfigure(fd, &unix.LoopConfig{Fd: uint32(backing), Info: *info})
		if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOTTY) && !features.Unavailable(err) {
			return err
		}
	}
	if err := unix.IoctlSetInt(fd, unix.LOOP_SET_FD, backing); err != nil {
		return err
	}
	if err := unix.IoctlLoopSetStatus64(fd, info); err != nil {
		return errors.Join(err, unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0))
	}
	return nil
}
