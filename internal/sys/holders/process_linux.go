package holders

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

// task is a process, or one of its threads.
type task struct {
	pid int
	dir string
}

func (t task) holder(use string) report.Holder {
	name, _ := os.ReadFile("/proc/" + strconv.Itoa(t.pid) + "/comm") // it may have just ended
	return report.Holder{PID: t.pid, Name: strings.TrimSuffix(string(name), "\n"), Use: use}
}

var errStuck = errors.New("it does not answer")

// look runs work on a task that may be stuck in a hung mount, so that this task holds up no scan for long.
func look[T references | view](guard *deadline.Guard, op deadline.Op, t task, work func() (T, error)) (found T, err error) {
	if guard.BlockedFor(op, t.dir) > deadline.Probe {
		return found, errStuck
	}
	ctx, cancel := guard.WithTimeout(context.Background(), deadline.Probe)
	defer cancel()
	if found, err = deadline.Do(ctx, guard, op, t.dir, work); deadline.Passed(err) {
		return found, errStuck
	}
	return found, err
}

// tasks lists each process, and each thread that has its own descriptors, working directory or namespace.
func tasks() ([]task, error) {
	pids, err := numbersIn("/proc")
	if err != nil {
		return nil, fmt.Errorf("list processes: %w", err)
	}
	var all []task
	for _, pid := range pids {
		dir := "/proc/" + strconv.Itoa(pid)
		if isKernelThread(dir) {
			continue
		}
		all = append(all, task{pid: pid, dir: dir})
		threads, _ := numbersIn(dir + "/task") // a failure shows again when the process itself is read
		for _, thread := range threads {
			if thread != pid && !sharesState(pid, thread) {
				all = append(all, task{pid: pid, dir: dir + "/task/" + strconv.Itoa(thread)})
			}
		}
	}
	return all, nil
}

// isKernelThread spares the scan most of a node's tasks, which have no files to look at.
func isKernelThread(dir string) bool {
	const flagsField, kernelThreadFlag = 6, 0x00200000
	var buffer [256]byte
	stat, _ := dirfd.ReadHead(dir+"/stat", buffer[:]) // on failure it is scanned like any other
	// The fields that follow the command's name, which can itself hold any byte.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= flagsField+1 {
		return false
	}
	flags, err := strconv.ParseUint(string(fields[flagsField]), 10, 32)
	return err == nil && flags&kernelThreadFlag != 0
}

// sharesState reports false when it cannot tell, which only costs time.
func sharesState(pid, thread int) bool {
	const kcmpFiles, kcmpFS = 2, 3
	for _, kind := range []uintptr{kcmpFiles, kcmpFS} {
		if order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(pid), uintptr(thread), kind, 0, 0, 0); errno != 0 || order != 0 {
			return false
		}
	}
	return true
}

func numbersIn(dir string) ([]int, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(-1)
	var numbers []int
	for _, name := range names {
		if number, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}

// vanished reports whether err only says that a process has ended, or has let go of a file, during the scan.
// The mount table of a process that is ending gives EINVAL.
func vanished(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL)
}

// hostPIDNamespace is the inode number that the kernel gives its first PID namespace.
const hostPIDNamespace = 0xEFFFFFFC

// BlindSpot says why /proc may not list every process of the machine, or returns nil.
func BlindSpot() error {
	var st unix.Stat_t
	if err := unix.Stat("/proc/self/ns/pid", &st); err != nil || st.Ino != hostPIDNamespace {
		return errors.New("processes outside this PID namespace cannot be seen (a pod needs hostPID)")
	}
	if _, err := os.Stat("/proc/1"); err != nil {
		return errors.New("/proc hides other users' processes")
	}
	return nil
}
