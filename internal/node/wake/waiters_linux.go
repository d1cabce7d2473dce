package wake

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/holders"
)

// waiter is a thread that is blocked in a call into the file system.
type waiter struct {
	// readRequest says that the call changes nothing, and has a request of its own in a FUSE connection's queue.
	readRequest bool
}

// These match a thread's kernel stack.
var (
	inServersCode    = regexp.MustCompile(`fuse|nfs|rpc_|cifs|smb|ceph|p9_`)
	awaitsFUSEAnswer = regexp.MustCompile(`request_wait_answer|fuse_simple_request`)
)

// waitersAmong finds the threads of those processes that are blocked in the file system. The kernel does not say
// which file system a thread waits for, so this goes by the arguments of its system call. It goes on past a process
// that is closed to us, and names that in the error.
func (fs *fileSystem) waitersAmong(pids []int) (waiters []waiter, closed error) {
	buffer := make([]byte, os.Getpagesize())
	for _, pid := range pids {
		tasks := procDir(pid) + "/task/"
		threads, _ := os.ReadDir(tasks) // it may have just ended
		for _, thread := range threads {
			dir := tasks + thread.Name()
			stack, err := dirfd.ReadHead(dir+"/stack", buffer)
			if errors.Is(err, unix.EACCES) || errors.Is(err, unix.EPERM) {
				closed = fmt.Errorf("read the kernel stack of pid %d: %w", pid, err)
			}
			if !inServersCode.Match(stack) {
				continue // it runs, waits for something else, or has ended
			}
			call, _ := os.ReadFile(dir + "/syscall") // without it, the thread is not counted, which allows nothing
			if fs.isNamedIn(dir, string(call)) {
				waiters = append(waiters, waiter{readRequest: awaitsFUSEAnswer.Match(stack) && !holders.ChangesByPath(string(call))})
			}
		}
	}
	return waiters, closed
}

// isNamedIn takes a thread's "syscall" file. A call on a file begins with a path, a descriptor, or a directory's
// descriptor and a path. A descriptor is a small number and a path an address, so no list of calls is needed.
func (fs *fileSystem) isNamedIn(thread, call string) bool {
	const lowestAddress = 1 << 16
	var number int
	var first, second uint64
	if _, err := fmt.Sscan(call, &number, &first, &second); err != nil {
		return false // it is running, or is in no call
	}
	switch {
	case int32(first) == unix.AT_FDCWD:
		return fs.isAt(thread, "cwd", stringAt(thread, second))
	case first < lowestAddress:
		return fs.isAt(thread, "fd/"+strconv.FormatUint(first, 10), stringAt(thread, second))
	}
	return fs.isAt(thread, "cwd", stringAt(thread, first))
}

// isAt reports whether a thread's path leads into the file system. start is the link at which a relative one begins.
func (fs *fileSystem) isAt(thread, start, name string) bool {
	if rest, viaProc := strings.CutPrefix(name, "/proc/self/fd/"); viaProc {
		fd, below, _ := strings.Cut(rest, "/")
		start, name = "fd/"+fd, below
	}
	if path.IsAbs(name) {
		return fs.hasPath(path.Clean(name))
	}
	if device, err := dirfd.TargetDevice(thread + "/" + start); err == nil && device == fs.number() {
		return true
	}
	dir, err := os.Readlink(thread + "/" + start)
	return err == nil && path.IsAbs(dir) && fs.hasPath(path.Join(dir, name))
}

// stringAt returns "" if the thread has no string at that address.
func stringAt(thread string, address uint64) string {
	memory, err := os.Open(thread + "/mem")
	if err != nil {
		return ""
	}
	defer memory.Close()
	buffer := make([]byte, unix.PathMax)
	size, _ := memory.ReadAt(buffer, int64(address)) // it stops short at the end of a mapping
	text, _, _ := bytes.Cut(buffer[:size], []byte{0})
	return string(text)
}

func procDir(pid int) string { return "/proc/" + strconv.Itoa(pid) }
