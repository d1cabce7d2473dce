package promises_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

var newSystemCalls = []uint32{unix.SYS_OPENAT2, unix.SYS_STATX, features.SysStatmount, features.SysListmount, unix.SYS_OPEN_TREE, unix.SYS_KCMP, unix.SYS_NAME_TO_HANDLE_AT}

// confinements restrict the process that calls them. Some run it again, and do not return.
var confinements = map[string]func() error{
	"none":                  func() error { return nil },
	"linger":                func() error { return nil },
	"new calls give EPERM":  func() error { return deny(unix.EPERM, newSystemCalls...) },
	"new calls give ENOSYS": func() error { return deny(unix.ENOSYS, newSystemCalls...) },
	"no setns":              func() error { return deny(unix.EPERM, unix.SYS_SETNS) },
	"no unshare":            func() error { return deny(unix.EPERM, unix.SYS_UNSHARE) },
	"eviction off":          func() error { return os.Setenv("UNSTICK_EVICT", "off") },
	"few descriptors":       func() error { return syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 64, Max: 64}) },
	"no CAP_SYS_ADMIN": func() error {
		// The bounding set is a thread's, and limits what root has after an exec.
		runtime.LockOSThread()
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_ADMIN, 0, 0, 0); err != nil {
			return err
		}
		return again("none", 0)
	},
	// As in a CSI pod: its own processes, and a mount namespace that shares the kubelet root.
	"no hostPID": func() error { return again("own /proc", unix.CLONE_NEWPID|unix.CLONE_NEWNS) },
	"own /proc":  func() error { return unix.Mount("proc", "/proc", "proc", 0, "") },
	"no /proc":   func() error { return again("hide /proc", unix.CLONE_NEWNS) },
	"hide /proc": func() error { return unix.Mount("tmpfs", "/proc", "tmpfs", 0, "") },
}

func again(confinement string, namespaces uintptr) error {
	cmd := exec.Command("/proc/self/exe", append([]string{confinement}, os.Args[2:]...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	if err := cmd.Run(); err != nil {
		return err
	}
	os.Exit(0)
	return nil
}

// deny installs a seccomp filter on all threads.
func deny(errno unix.Errno, numbers ...uint32) error {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, number := range numbers {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 || thread != 0 {
		return errors.Join(errors.New("install a seccomp filter"), errno)
	}
	return nil
}

// confinedRole takes a confinement, a call, a path, and a file for the call's error.
func confinedRole(args []string, ready func()) error {
	if err := confinements[args[0]](); err != nil {
		return err
	}
	var outcome []byte
	if err := calls[args[1]](args[2]); err != nil {
		outcome = fmt.Append(nil, err)
	}
	if err := os.WriteFile(args[3], outcome, 0o600); err != nil {
		return err
	}
	ready()
	if args[0] == "linger" {
		time.Sleep(time.Hour)
	}
	return nil
}

// confined makes a call in a confined process, and returns the text of its error.
func confined(node *scratchnode.Node, confinement, call, path string) string {
	file := filepath.Join(node.Base, "outcome")
	node.Must(node.Start("confined", confinement, call, path, file).Wait())
	outcome, err := os.ReadFile(file)
	node.Must(err)
	return string(outcome)
}
