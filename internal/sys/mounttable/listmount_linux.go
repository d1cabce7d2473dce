package mounttable

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/features"
)

// UniqueIDs lists this process's mounts, oldest first, by IDs that are never reused. That costs far less than a reading of
// the table. It reports false before Linux 6.8.
func UniqueIDs() (ids []uint64, ok bool) {
	const allUnderRoot = ^uint64(0)
	request := mountRequest{size: uint32(unsafe.Sizeof(mountRequest{})), id: allUnderRoot}
	var page [1024]uint64
	for hasStatmount() {
		count, _, errno := unix.Syscall6(features.SysListmount, uintptr(unsafe.Pointer(&request)), uintptr(unsafe.Pointer(&page)), uintptr(len(page)), 0, 0, 0)
		if errno != 0 {
			break
		}
		if ids = append(ids, page[:count]...); int(count) < len(page) {
			return ids, true
		}
		request.param = page[count-1]
	}
	return nil, false
}

// ByUniqueID describes one of UniqueIDs, without its options and tags. It reports false if the mount has gone, or has a very long path.
func ByUniqueID(id uint64) (*Mount, bool) { return statmount(id) }
