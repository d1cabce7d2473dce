package unmount

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/holders"
	"github.com/unstick/unstick/internal/mounttable"
	"github.com/unstick/unstick/internal/report"
	"github.com/unstick/unstick/internal/unmount/decide"
)

// evictedDisks lists the disks whose last mount this process has evicted, until the kernel has let go of them.
// A scan cannot see every holder, and no table shows such a disk, so a retry would otherwise report it free.
var evictedDisks disks

type disks struct {
	mu   sync.Mutex
	list []*evictedDisk
}

type evictedDisk struct {
	// path is where it was mounted, and node leads to the block device with that number.
	path, what, node string
	number           uint64
	fileSystem       mounttable.Device
}

func (d *disks) add(path string, mounts []decide.Target) {
	for _, m := range mounts {
		if node, number, found := nodeOf(m.Mount); found {
			d.mu.Lock()
			d.list = append(d.list, &evictedDisk{path: path, what: m.String(), node: node, number: number, fileSystem: m.Device})
			d.mu.Unlock()
		}
	}
}

// nodeOf finds nothing for a file system without a device, such as overlay.
func nodeOf(m *mounttable.Mount) (node string, number uint64, found bool) {
	inSysfs, _ := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", m.Device.Major, m.Device.Minor)) // btrfs has a number of its own
	for _, node := range []string{"/dev/" + filepath.Base(inSysfs), m.Source} {
		if !filepath.IsAbs(node) {
			continue
		}
		info, err := at.StatTarget(node)
		if err == nil && info.Type == unix.S_IFBLK && (m.Device.Major == 0 || info.Rdev == unix.Mkdev(m.Device.Major, m.Device.Minor)) {
			return node, info.Rdev, true
		}
	}
	return "", 0, false
}

// The last reference to a file system can take a moment to go, with a thread or a namespace that is ending.
const releasePatience = time.Second

// awaitRelease fails while a disk that was evicted at or under path is in use.
func (d *disks) awaitRelease(path string) error {
	d.mu.Lock()
	list := slices.Clone(d.list)
	d.mu.Unlock()
	for _, disk := range list {
		if !at.Within(disk.path, path) {
			continue
		}
		claimed := disk.isClaimed()
		for backoff := (deadline.Backoff{}); claimed && backoff.Wait(context.Background(), releasePatience); {
			claimed = disk.isClaimed()
		}
		if claimed && !disk.isMountedAgain() {
			return &report.BusyError{Path: disk.path, What: disk.what, Holders: holders.OfDevice(disk.number)}
		}
		d.mu.Lock()
		d.list = slices.DeleteFunc(d.list, func(other *evictedDisk) bool { return other == disk })
		d.mu.Unlock()
	}
	return nil
}

// isClaimed is false once the node is gone or is another device's, since the disk has then been detached.
func (e *evictedDisk) isClaimed() bool {
	if info, err := at.StatTarget(e.node); err != nil || info.Rdev != e.number {
		return false
	}
	claimed, _ := holders.Claimed(e.node) // a process that may not open it cannot wait for it either
	return claimed
}

// isMountedAgain reports whether a table shows the disk, whose use is then that mount's business.
func (e *evictedDisk) isMountedAgain() bool {
	tables, _ := holders.Elsewhere(context.Background()) // a mount out of sight leaves it busy
	if own, err := mounttable.Read(); err == nil {
		tables = append(slices.Clip(tables), own)
	}
	return slices.ContainsFunc(tables, func(table *mounttable.Table) bool { return len(table.Of(e.fileSystem)) > 0 })
}
