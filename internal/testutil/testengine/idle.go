package testengine

import (
	"bytes"
	"os"
	"regexp"
	"runtime"
	"slices"
)

// atWork matches the states in which a goroutine goes on by itself.
var atWork = regexp.MustCompile(` \[(run|preempted|GC |sleep)`)

// isIdle reports whether every other goroutine is parked, or is in a system call that waits for a FUSE server.
// The runtime stops the world for its list of goroutines, so none is missed while work passes from one to the next.
func isIdle() bool {
	buffer := make([]byte, 16<<10)
	size := runtime.Stack(buffer, true)
	for ; size == len(buffer); size = runtime.Stack(buffer, true) {
		buffer = make([]byte, 4*size)
	}
	_, others, _ := bytes.Cut(buffer[:size], []byte("\n\n"))
	if atWork.Match(others) {
		return false
	}
	return bytes.Count(others, []byte(" [syscall")) <= threadsWaitingForFUSE()
}

// fuseWaits are the kernel's functions in which a thread waits for a FUSE server.
// On a kernel with other names the clock does not jump, which only makes the tests slower.
var fuseWaits = []string{"request_wait_answer", "fuse_get_req"}

func threadsWaitingForFUSE() (count int) {
	threads, _ := os.ReadDir("/proc/self/task") // without it, every system call counts as work
	for _, thread := range threads {
		if function, _ := os.ReadFile("/proc/self/task/" + thread.Name() + "/wchan"); slices.Contains(fuseWaits, string(function)) {
			count++
		}
	}
	return count
}
