package mounttable

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
)

// byStatmount describes the mount that name leads to, if the kernel can answer for one mount. It leaves the options and tags empty.
func byStatmount(dir int, name string) (*Mount, bool) {
	if unique, ok := uniqueID(dir, name); ok {
		return statmount(unique)
	}
	return nil, false
}

func uniqueID(dir int, name string) (uint64, bool) {
	if !hasStatmount() {
		return 0, false
	}
	return dirfd.UniqueMountID(dir, name)
}

// Without a request, a kernel that has the call says EFAULT.
var hasStatmount = sync.OnceValue(func() bool {
	_, _, errno := unix.Syscall6(features.SysStatmount, 0, 0, 0, 0, 0, 0)
	return features.Try(features.Statmount) && features.Try(features.Statx) && !features.Unavailable(errno)
})

// mountRequest is the kernel's struct mnt_id_req. x/sys has no type for it.
type mountRequest struct {
	size, _   uint32
	id, param uint64
}

// mountAnswer is the kernel's struct statmount. Its string fields are offsets into text.
type mountAnswer struct {
	_               [2]uint32
	mask            uint64
	major, minor    uint32
	_               [3]uint32
	fsType          uint32
	_               [2]uint64
	id, parentID    uint32
	_               [5]uint64
	root, point     uint32
	_               uint64
	subtype, source uint32
	_               [48]uint64
	text            [1536]byte
}

const (
	askSuperblock = 0x1
	askMount      = 0x2
	askRoot       = 0x8
	askPoint      = 0x10
	askType       = 0x20
	askSubtype    = 0x100 // Linux 6.13
	askSource     = 0x200 // Linux 6.13

	askRequired = askSuperblock | askMount | askRoot | askPoint | askType
)

// statmount reports false on any failure, such as a path too long for the buffer: the table answers then.
func statmount(unique uint64) (*Mount, bool) {
	request := mountRequest{size: uint32(unsafe.Sizeof(mountRequest{})), id: unique, param: askRequired | askSubtype | askSource}
	answer := new(mountAnswer)
	_, _, errno := unix.Syscall6(features.SysStatmount, uintptr(unsafe.Pointer(&request)), uintptr(unsafe.Pointer(answer)), unsafe.Sizeof(*answer), 0, 0, 0)
	if errno != 0 || answer.mask&askRequired != askRequired {
		return nil, false
	}
	text := func(offset uint32) string { return unix.ByteSliceToString(answer.text[offset:]) }
	m := &Mount{
		ID: int(answer.id), ParentID: int(answer.parentID), Device: Device{Major: answer.major, Minor: answer.minor},
		Root: text(answer.root), Point: text(answer.point), Type: text(answer.fsType),
	}
	if answer.mask&askSubtype != 0 {
		m.Type += "." + text(answer.subtype)
	}
	if answer.mask&askSource != 0 {
		m.Source = text(answer.source)
	}
	return m, true
}
