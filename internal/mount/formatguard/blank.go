// Package formatguard checks that a disk in which blkid found nothing is safe to format.
//
// blkid exits with 2 both for a blank disk and for one that it cannot read, and it looks only at a file system's
// first superblock. A blank disk need not read as zeros: a new encrypted one reads as noise.
package formatguard

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/unstick/unstick/internal/sys/report"
)

// ErrNotBlank means that a disk may hold data.
var ErrNotBlank = errors.New("the disk is not known to be blank")

// Check returns nil if the device can be read and shows no trace of a file system. It writes nothing.
// On a volume that is known to be new, only an intact file system counts: other traces are an earlier owner's.
func Check(device string, isNew bool) error {
	found, err := inspectDevice(device)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w: it cannot be read (%w); check its attachment and the kernel's log", report.Quote(device), ErrNotBlank, err)
	case found != nil && (found.isIntact() || !isNew && !isLogicalVolume(device)):
		return fmt.Errorf("%s: %w: %s", report.Quote(device), ErrNotBlank, found.explain(report.Quote(device)))
	}
	return nil
}

func inspectDevice(device string) (*trace, error) {
	// Opening a FIFO would wait for a writer.
	if info, err := os.Stat(device); err == nil && !info.Mode().IsRegular() && info.Mode().Type() != os.ModeDevice {
		return nil, errors.New("it is no block device")
	}
	file, err := os.Open(device)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	return inspect(file, size)
}

// trace is what is left of a file system.
type trace struct {
	what string
	// repair is the command, without the device, that mends it. It is empty if the first superblock is intact.
	repair string
}

func (t *trace) isIntact() bool { return t.repair == "" }

func (t *trace) explain(device string) string {
	if t.isIntact() {
		return fmt.Sprintf("it has %s, which blkid missed; try again, and check the kernel's log for read errors", t.what)
	}
	return fmt.Sprintf("it has %s, so it holds a damaged file system; to keep the data, take a snapshot and run \"%s %s\"; "+
		"if the data is not wanted, run mkfs on it by hand", t.what, t.repair, device)
}

// edge covers all that blkid reads at either end of a disk.
const edge = 4 << 20

// inspect returns the first trace that it finds, or nil.
func inspect(disk io.ReaderAt, size int64) (*trace, error) {
	if size == 0 {
		return nil, errors.New("its size is 0")
	}
	head := make([]byte, min(size, edge))
	for _, offset := range []int64{size - int64(len(head)), 0} {
		if _, err := disk.ReadAt(head, offset); err != nil {
			return nil, err
		}
	}
	if found := firstSuperblock(head); found != nil {
		return found, nil
	}
	// Every mkfs overwrites the place of these two superblocks, so the one that was wiped was the disk's last file system.
	if isWipedExt(head) || isWipedXFS(head) {
		return nil, nil
	}
	sector := make([]byte, sectorSize)
	for _, place := range backupPlaces(size, !isWipedBtrfs(head)) {
		if _, err := disk.ReadAt(sector, place.offset); err != nil {
			return nil, err
		}
		if found := place.recognise(sector, place.offset); found != nil {
			return found, nil
		}
	}
	return otherMetadata(head), nil
}
