// Package kernel reads what is mounted and attached. It shares no code with the
// library that it judges, and never enters a mount, which may be hung.
package kernel

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Mount is one line of mountinfo. Path is as the kernel escapes it.
type Mount struct{ ID, Device, Path string }

// Mounts returns the mounts whose path contains part.
func Mounts(part string) ([]Mount, error) {
	table, err := os.ReadFile("/proc/thread-self/mountinfo")
	if err != nil {
		return nil, err
	}
	var mounts []Mount
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if len(fields) < 5 {
			return nil, fmt.Errorf("short line in mountinfo: %q", line)
		}
		if strings.Contains(fields[4], part) {
			mounts = append(mounts, Mount{ID: fields[0], Device: fields[2], Path: fields[4]})
		}
	}
	return mounts, nil
}

// Loop is one attachment of a loop device. Names are reused at once; Sequence is not.
type Loop struct{ Name, Sequence string }

// Loops maps each attached loop device whose backing file's path contains part to that path.
func Loops(part string) (map[Loop]string, error) {
	dirs, err := filepath.Glob("/sys/block/loop*")
	if err != nil {
		return nil, err
	}
	loops := map[Loop]string{}
	for _, dir := range dirs {
		backing, err := os.ReadFile(filepath.Join(dir, "loop/backing_file"))
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
			continue // not attached, or detached as we read
		}
		if err != nil {
			return nil, err
		}
		sequence, err := os.ReadFile(filepath.Join(dir, "diskseq"))
		if err != nil {
			return nil, err
		}
		if path := strings.TrimSpace(string(backing)); strings.Contains(path, part) {
			loops[Loop{filepath.Base(dir), strings.TrimSpace(string(sequence))}] = path
		}
	}
	return loops, nil
}

// Sessions counts the iSCSI sessions with a target.
func Sessions(target string) (n int, err error) {
	files, err := filepath.Glob("/sys/class/iscsi_session/*/targetname")
	for _, file := range files {
		// One that cannot be read has just ended.
		if name, err := os.ReadFile(file); err == nil && strings.TrimSpace(string(name)) == target {
			n++
		}
	}
	return n, err
}

// Exists reports whether path's parent lists it.
func Exists(path string) (bool, error) {
	entries, err := os.ReadDir(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	for _, entry := range entries {
		if entry.Name() == filepath.Base(path) {
			return true, nil
		}
	}
	return false, err
}
