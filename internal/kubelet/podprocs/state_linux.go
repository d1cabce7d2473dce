package podprocs

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Describe returns a process's name, and whether it has been killed. A process that has ended does not exist, even if
// nobody has reaped it.
func Describe(pid int) (process Process, exists bool) {
	if pid == 0 {
		return Process{Name: "outside this PID namespace"}, true
	}
	dir := "/proc/" + strconv.Itoa(pid)
	status := Status(dir)
	process = Process{PID: pid, Name: status["Name"], Killed: true}
	threads, _ := os.ReadDir(dir + "/task") // it may have just ended
	for _, thread := range threads {
		dir := dir + "/task/" + thread.Name()
		status := Status(dir)
		if state := status["State"]; state == "" || state[0] == 'Z' || state[0] == 'X' {
			continue
		}
		exists = true
		if !hasKill(status["SigPnd"]) && !hasKill(status["ShdPnd"]) && !exiting(dir) {
			process.Killed = false
			break
		}
	}
	return process, exists
}

// Status returns the fields of the status file in a task's directory. It is empty if the task has ended.
func Status(dir string) map[string]string {
	text, _ := os.ReadFile(dir + "/status")
	fields := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	return fields
}

func hasKill(pending string) bool {
	mask, err := strconv.ParseUint(pending, 16, 64)
	return err == nil && mask&(1<<(unix.SIGKILL-1)) != 0
}

// exiting reports whether a thread has begun to exit. It then has no pending signal any more, but can be stuck closing its
// files.
func exiting(dir string) bool {
	const flagsField, flagExiting = 6, 0x4
	text, _ := os.ReadFile(dir + "/stat") // it may have just ended
	// The command's name comes before the last parenthesis, and may hold anything.
	fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
	if len(fields) <= flagsField {
		return false
	}
	flags, err := strconv.ParseUint(fields[flagsField], 10, 64)
	return err == nil && flags&flagExiting != 0
}
