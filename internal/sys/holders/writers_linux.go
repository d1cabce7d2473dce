package holders

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
)

// changesByPath lists the calls that change a file without a descriptor of it. openat does so by its flags.
var changesByPath = append([]uint64{
	unix.SYS_OPENAT2, unix.SYS_MKDIRAT, unix.SYS_MKNODAT, unix.SYS_UNLINKAT, unix.SYS_RENAMEAT2, unix.SYS_LINKAT, unix.SYS_SYMLINKAT,
	unix.SYS_FCHMODAT, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT, unix.SYS_TRUNCATE, unix.SYS_SETXATTR, unix.SYS_LSETXATTR,
}, olderChangesByPath...)

// isBlockedWriting reports whether a thread of the process sleeps in such a call.
func (t task) isBlockedWriting() bool {
	threadsDir := filepath.Join("/proc", strconv.Itoa(t.pid), "task")
	if t.dir != filepath.Dir(threadsDir) {
		return false // the thread has been looked at with its process
	}
	threads, _ := numbersIn(threadsDir) // a failure shows when the process's descriptors are read
	return slices.ContainsFunc(threads, func(thread int) bool {
		var buffer [160]byte
		state, _ := dirfd.ReadHead(threadsDir+"/"+strconv.Itoa(thread)+"/syscall", buffer[:])
		return isWriting(string(state))
	})
}

// isWriting reports whether a thread's system call changes a file by its path.
// state is the thread's "syscall" file: the number and the arguments of the call that it sleeps in, or "running".
func isWriting(state string) bool {
	const flagsField, writes = 3, unix.O_WRONLY | unix.O_RDWR | unix.O_CREAT | unix.O_TRUNC
	fields := strings.Fields(state)
	if len(fields) <= flagsField {
		return false
	}
	number, err := strconv.ParseUint(fields[0], 10, 64)
	if number == unix.SYS_OPENAT {
		flags, err := strconv.ParseUint(fields[flagsField], 0, 64)
		return err == nil && flags&writes != 0
	}
	return err == nil && slices.Contains(changesByPath, number)
}
