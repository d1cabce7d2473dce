package loop

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

// udev opens a device for a moment after each change.
const closePatience = 2 * time.Second

// Detach detaches a loop that Find returned, and waits until the kernel has let go of the file.
// A device that is open elsewhere gives a *report.BusyError, and detaches itself once it is closed.
func (f File) Detach(ctx context.Context, match Match) error {
	backoff := f.loops.guard.Backoff()
	for {
		generation, ours, err := f.clear(match)
		if err != nil {
			return fmt.Errorf("detach %s: %w", match.Path(), err)
		}
		// The ioctl succeeds while the device is open, and then only marks it for the last close.
		if !ours || match.released(generation) {
			return nil
		}
		if !backoff.Wait(ctx, closePatience) {
			break
		}
	}
	busy := &report.BusyError{Path: f.Path, What: match.Path()}
	if number, err := match.number(); err == nil {
		busy.Holders = f.loops.holders.OfDevice(number)
	}
	return busy
}

// clear checks the match again on the descriptor that it clears, because loop numbers are reused at once.
func (f File) clear(match Match) (generation string, ours bool, err error) {
	fd, err := match.open(unix.O_RDONLY)
	if err == nil {
		defer dirfd.Close(fd)
		if ours, err = f.stillOwns(fd, match); ours {
			generation = match.generation()
			err = unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0)
		}
	}
	if detached(err) {
		// A device that is being detached refuses to open a moment before it drops its file.
		now, attached, err := look(match.Number)
		return match.generation(), attached && now == match.Device, err
	}
	return generation, ours, err
}

func (f File) stillOwns(fd int, match Match) (bool, error) {
	status, err := statusOf(fd)
	if err != nil {
		return false, err
	}
	now, attached, err := look(match.Number)
	return err == nil && attached && status == match.status && f.Owns(now, status), err
}

// generation changes each time that the device gets or drops a file. It is empty before Linux 5.15.
func (d Device) generation() string {
	sequence, _ := d.attribute("diskseq")
	return sequence
}

func (d Device) released(generation string) bool {
	_, attached, err := look(d.Number)
	return err == nil && !attached || d.generation() != generation
}
