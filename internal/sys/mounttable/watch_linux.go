package mounttable

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
)

// Watch calls changed soon after each change to this process's table, until ctx ends. Several changes may share a call.
func Watch(ctx context.Context, changed func()) error {
	table, err := unix.Open(OwnInfo, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", OwnInfo, err)
	}
	var stop [2]int
	if err := unix.Pipe2(stop[:], unix.O_CLOEXEC); err != nil {
		dirfd.Close(table)
		return fmt.Errorf("watch %s: %w", OwnInfo, err)
	}
	context.AfterFunc(ctx, func() { dirfd.Close(stop[1]) })
	go func() {
		defer dirfd.Close(table)
		defer dirfd.Close(stop[0])
		// The poll itself takes the event, so the file is never read.
		files := []unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}, {Fd: int32(stop[0])}}
		for ctx.Err() == nil {
			if _, err := unix.Poll(files, -1); !errors.Is(err, unix.EINTR) && ctx.Err() == nil {
				changed()
			}
		}
	}()
	return nil
}
