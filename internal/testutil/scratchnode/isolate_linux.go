// Package scratchnode builds broken nodes out of real mounts, loop devices and FUSE, for the tests and the demo.
// It uses none of the library's code, so that what it reports is the kernel's word.
package scratchnode

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

const (
	isolationVariable = "UNSTICK_TEST_ISOLATION"
	asRoot            = "root"
	inUserNamespace   = "user"
)

// Main is the TestMain of every package whose tests mount.
func Main(m *testing.M) {
	Isolate()
	os.Exit(m.Run())
}

// Isolate runs the program again in a private mount namespace, and returns only in that one.
// If it cannot get one it returns anyway, and NewNode then skips.
func Isolate() {
	runRole()
	if os.Getenv(isolationVariable) != "" {
		return
	}
	// The death signal is tied to the thread that starts the child.
	runtime.LockOSThread()
	cmd := self(os.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// With Unshareflags, Go also makes every mount of the new namespace private.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	isolation := asRoot
	if os.Geteuid() != 0 {
		isolation = inUserNamespace
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	cmd.Env = append(os.Environ(), isolationVariable+"="+isolation)
	if err := cmd.Start(); err != nil {
		fmt.Fprintf(os.Stderr, "no private mount namespace (%v): all tests that mount are skipped; run them as root\n", err)
		runtime.UnlockOSThread()
		return
	}
	var exit *exec.ExitError
	if err := cmd.Wait(); errors.As(err, &exit) {
		os.Exit(max(exit.ExitCode(), 1))
	}
	os.Exit(0)
}

func self(args ...string) *exec.Cmd {
	program, err := os.Executable()
	if err != nil {
		program = "/proc/self/exe"
	}
	return exec.Command(program, args...)
}

// T is the part of testing.TB that the fixtures use.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Skip skips a test that this machine cannot run. In CI that is a failure.
func Skip(t T, needs string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("this test needs %s, and CI must run it", needs)
	}
	// go test hides the output of a package that passes, so make test prints this file at its end.
	if log, err := os.OpenFile(os.Getenv("UNSTICK_TEST_SKIPS"), os.O_WRONLY|os.O_APPEND, 0); err == nil {
		defer log.Close()
		if test, ok := t.(testing.TB); ok {
			name, _, _ := strings.Cut(test.Name(), "/")
			_, _ = fmt.Fprintf(log, "SKIPPED %s, which needs %s\n", name, needs)
		}
	}
	t.Skipf("needs %s", needs)
}

// NeedRoot skips the test in a user namespace, which has no devices and cannot see other processes' files.
func NeedRoot(t T) {
	t.Helper()
	if os.Getenv(isolationVariable) != asRoot {
		Skip(t, "real root")
	}
}

// NeedProgram skips the test unless the program is installed.
func NeedProgram(t T, name string) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		Skip(t, "the program "+name)
	}
}
