package mounttable

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/features"
)

// The tables of this process. /proc/self would show the main thread's namespace, which need not be ours.
const (
	OwnInfo = "/proc/thread-self/mountinfo"
	OwnList = "/proc/thread-self/mounts"
)

// ReadOwn reads this thread's table, and neither shares nor remembers the result. Reader.Read does both.
func ReadOwn() (*Table, error) {
	mounts, err := ReadFile(OwnInfo)
	if err != nil {
		// Without its errno, so that a missing /proc never reads as "the path is already gone".
		return nil, fmt.Errorf("read the mount table (/proc must be mounted and readable): %s", err.Error())
	}
	rootID, err := dirfd.MountID(unix.AT_FDCWD, "/")
	if err != nil {
		return nil, err
	}
	return NewTable(withRootMount(mounts, rootID)), nil
}

// ReadFile reads a file in the format of mountinfo.
func ReadFile(path string) ([]Mount, error) { return read(path, Parse) }

// ReadList reads a file in the format of /proc/mounts.
func ReadList(path string) ([]Listed, error) { return read(path, parseList) }

func read[T Mount | Listed](path string, parse func(string) ([]T, error)) ([]T, error) {
	text, err := readWhole(path)
	if err != nil {
		return nil, err
	}
	entries, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("parse %s: %w", path, err)
	}
	return entries, nil
}

const rereads = 100

// readWhole never leaves out a mount that was there throughout. Before Linux 5.8 the kernel resumes a read
// by line number, and so skips a line when an earlier mount goes; there, a second read has to confirm the first.
func readWhole(path string) (string, error) {
	text, changed, err := readOnce(path)
	if err != nil || !changed {
		return text, err
	}
	for range rereads {
		var again string
		if again, changed, err = readOnce(path); err != nil || !changed {
			return again, err
		}
		if skippedNothing(again, text) {
			return again, nil
		}
		text = again
	}
	return "", fmt.Errorf("%s changed during each of %d reads", path, rereads)
}

// skippedNothing reports whether two reads agree up to the last line that they have in common.
// New mounts are listed last, so what follows that line came or went in between.
func skippedNothing(later, earlier string) bool {
	a, b := strings.Split(later, "\n"), strings.Split(earlier, "\n")
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	rest := map[string]bool{}
	for _, line := range a[same:] {
		rest[line] = line != ""
	}
	for _, line := range b[same:] {
		if rest[line] {
			return false
		}
	}
	return true
}

// readOnce also reports whether the table changed during the read, on a kernel where that matters.
func readOnce(path string) (text string, changed bool, err error) {
	// Not os.Open, which would hand the file to the runtime's poller, and that would swallow the change.
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", false, &os.PathError{Op: "open", Path: path, Err: err}
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	var all strings.Builder
	if _, err := io.Copy(&all, file); err != nil {
		return "", false, err
	}
	if !kernelSkipsLines() {
		return all.String(), false, nil
	}
	events := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLPRI}}
	ready, err := unix.Poll(events, 0)
	return all.String(), errors.Is(err, unix.EINTR) || ready != 0, nil
}

var kernelSkipsLines = sync.OnceValue(func() bool {
	var name unix.Utsname
	if !features.Try(features.StableTable) || unix.Uname(&name) != nil {
		return true
	}
	var major, minor int
	_, err := fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	return err != nil || major < 5 || major == 5 && minor < 8
})
