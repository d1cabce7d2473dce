package controlplane

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// containerVariable holds a containerProcess, which the test's own program then becomes.
const containerVariable = "UNSTICK_TEST_CONTAINER"

// containerProcess is a process in a privileged container with hostPID, which has nothing of the node's files.
type containerProcess struct {
	Args, Env []string
	// A container's first process has Image and PodFiles. One that kubectl exec starts has the PID of that one as Join.
	Image, PodFiles string
	Join            int
}

const (
	credentialsDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	sharedMemory   = "/dev/shm"
)

func (p containerProcess) command() *exec.Cmd {
	text, _ := json.Marshal(p) // it has only strings and a number
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = []string{containerVariable + "=" + string(text)}
	// With Unshareflags, Go also makes every mount of the new namespace private.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return cmd
}

// becomeContainer returns only on failure.
func becomeContainer() error {
	var p containerProcess
	if err := json.Unmarshal([]byte(os.Getenv(containerVariable)), &p); err != nil {
		return err
	}
	runtime.LockOSThread()
	enter := p.makeRoot
	if p.Join != 0 {
		enter = p.join
	}
	if err := enter(); err != nil {
		return err
	}
	os.Clearenv()
	for _, variable := range p.Env {
		if name, value, _ := strings.Cut(variable, "="); os.Setenv(name, value) != nil {
			return errors.New("cannot set " + variable)
		}
	}
	program, err := exec.LookPath(p.Args[0])
	if err != nil {
		return err
	}
	return unix.Exec(program, p.Args, os.Environ())
}

// join does as runc does: it takes the namespace that the first process has now.
func (p containerProcess) join() error {
	namespace, err := os.Open("/proc/" + strconv.Itoa(p.Join) + "/ns/mnt")
	if err != nil {
		return err
	}
	defer namespace.Close()
	return errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS))
}

// makeRoot mounts only in this process's own namespace, so the test never sees /proc or /sys under its directories.
func (p containerProcess) makeRoot() error {
	root := p.Image
	for _, m := range []struct {
		source, target, fstype string
		flags                  uintptr
	}{
		{root, "/", "", unix.MS_BIND},
		{"proc", "/proc", "proc", 0},
		{"sysfs", "/sys", "sysfs", unix.MS_RDONLY},
		{"tmpfs", "/dev", "tmpfs", 0},
		{p.PodFiles + "/shm", sharedMemory, "", unix.MS_BIND},
		{p.PodFiles + "/etc", "/etc", "", unix.MS_BIND},
		{p.PodFiles + "/credentials", credentialsDir, "", unix.MS_BIND},
	} {
		target := filepath.Join(root, m.target)
		if err := errors.Join(os.MkdirAll(target, 0o755), unix.Mount(m.source, target, m.fstype, m.flags, "")); err != nil {
			return &os.PathError{Op: "mount", Path: m.target, Err: err}
		}
	}
	if err := errors.Join(unix.Mknod(root+os.DevNull, unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))), os.Chdir(root)); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/"), unix.Mount("", "/", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
}
