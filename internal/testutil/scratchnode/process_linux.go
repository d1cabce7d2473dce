package scratchnode

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const roleVariable = "UNSTICK_TEST_ROLE"

// Role is something that a child process does. It calls ready once it is under way.
type Role func(args []string, ready func()) error

var roles = map[string]Role{"hold": hold, "swallow": swallow}

// Register names a role for Start. Call it before Main.
func Register(name string, role Role) { roles[name] = role }

// runRole returns only if this process is no child with a role.
func runRole() {
	name := os.Getenv(roleVariable)
	if name == "" {
		return
	}
	// The child ends with its parent, whose end closes standard input.
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	if err := roles[name](os.Args[1:], func() { fmt.Println("ready") }); err != nil {
		fmt.Fprintln(os.Stderr, name+":", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Process is a child of the test.
type Process struct {
	PID int
	// Wait waits for the process to end, and returns how it did.
	Wait func() error
	cmd  *exec.Cmd
}

// Stop kills the process and waits for it.
func (p *Process) Stop() {
	_ = p.cmd.Process.Kill() // it may have ended
	_ = p.Wait()
}

// Start runs a role in a child process, and returns once that is ready. It is stopped when the test ends.
func (n *Node) Start(role string, args ...string) *Process {
	n.t.Helper()
	return n.start(n.role(role, args...))
}

// StartIn is Start in new namespaces, such as unix.CLONE_NEWNS. A new mount namespace is a peer of the test's.
func (n *Node) StartIn(namespaces uintptr, role string, args ...string) *Process {
	n.t.Helper()
	cmd := n.role(role, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	if namespaces&unix.CLONE_NEWUSER != 0 {
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{Size: 1}}
	}
	return n.start(cmd)
}

func (n *Node) role(name string, args ...string) *exec.Cmd {
	cmd := self(args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+name, "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	return cmd
}

func (n *Node) start(cmd *exec.Cmd, files ...*os.File) *Process {
	n.t.Helper()
	cmd.ExtraFiles = files
	_, err := cmd.StdinPipe()
	n.Must(err)
	stdout, err := cmd.StdoutPipe()
	n.Must(err)
	n.Must(cmd.Start())
	p := &Process{PID: cmd.Process.Pid, Wait: sync.OnceValue(cmd.Wait), cmd: cmd}
	n.t.Cleanup(p.Stop)
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "ready\n" {
		n.t.Fatalf("the child %q did not get ready: %q", cmd.Args[1:], line)
	}
	return p
}

// Grip is how a process holds a path.
type Grip string

// The grips.
const (
	WorkingDirectory Grip = "cwd"
	// ThreadDirectory is the working directory of a thread other than the main one.
	ThreadDirectory Grip = "thread"
	RootDirectory   Grip = "chroot"
	OpenFile        Grip = "open"
	// Handle is an O_PATH descriptor, which can be had of a dead or hung mount.
	Handle     Grip = "handle"
	MappedFile Grip = "mmap"
	// BoundSocket and InTransit hold a directory in ways that show in no process's entries under /proc.
	BoundSocket Grip = "socket"
	InTransit   Grip = "transit"
	// Registered opens a file, registers it with an io_uring, and closes its descriptor.
	Registered Grip = "io_uring"
	// LoopDevice attaches a file to a loop device, which ends with the process.
	LoopDevice Grip = "loop"
	// Nothing holds nothing, but the process keeps its namespace alive.
	Nothing Grip = "nothing"
)

// Namespace is the mount namespace of a process.
type Namespace string

// The namespaces. All but Here are new copies of the test's.
const (
	Here             Namespace = "here"
	SharedNamespace  Namespace = "shared"
	SlaveNamespace   Namespace = "slave"
	PrivateNamespace Namespace = "private"
)

// Hold starts a process that holds a path.
func (n *Node) Hold(where Namespace, grip Grip, path string) *Process {
	n.t.Helper()
	cmd := n.role("hold", string(where), string(grip), path)
	if where != Here {
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS}
	}
	return n.start(cmd)
}

func hold(args []string, ready func()) error {
	propagation := map[Namespace]uintptr{SlaveNamespace: unix.MS_SLAVE, PrivateNamespace: unix.MS_PRIVATE}
	if kind, changes := propagation[Namespace(args[0])]; changes {
		if err := unix.Mount("", "/", "", unix.MS_REC|kind, ""); err != nil {
			return err
		}
	}
	if err := grab(Grip(args[1]), args[2]); err != nil {
		return err
	}
	ready()
	time.Sleep(24 * time.Hour)
	return nil
}

func grab(grip Grip, path string) (err error) {
	switch grip {
	case WorkingDirectory:
		err = unix.Chdir(path)
	case RootDirectory:
		err = errors.Join(unix.Chroot(path), unix.Chdir("/"))
	case ThreadDirectory:
		// This goroutine keeps its thread, in case that is the main one.
		runtime.LockOSThread()
		done := make(chan error)
		go func() {
			runtime.LockOSThread()
			done <- errors.Join(unix.Unshare(unix.CLONE_FS), unix.Chdir(path))
			select {}
		}()
		err = <-done
	case OpenFile:
		_, err = unix.Open(path, unix.O_RDONLY, 0)
	case Handle:
		_, err = unix.Open(path, unix.O_PATH, 0)
	case MappedFile:
		var fd int
		if fd, err = unix.Open(path, unix.O_RDONLY, 0); err == nil {
			_, err = unix.Mmap(fd, 0, 1, unix.PROT_READ, unix.MAP_SHARED)
			err = errors.Join(err, unix.Close(fd))
		}
	case BoundSocket:
		err = bindSocketIn(path)
	case InTransit:
		err = sendToNobody(path)
	case Registered:
		err = registerWithRing(path)
	case LoopDevice:
		err = attachUntilExit(path)
	case Nothing:
	}
	return err
}

func swallow(_ []string, ready func()) error {
	// A parent with a thread stuck in the mount cannot end, and so never closes standard input.
	time.AfterFunc(5*time.Minute, func() { os.Exit(0) })
	const device = 3
	if err := unix.SetNonblock(device, false); err != nil {
		return err
	}
	ready()
	request := make([]byte, requestSize)
	for {
		if _, err := unix.Read(device, request); err != nil && !errors.Is(err, unix.EINTR) {
			return nil //nolint:nilerr // the mount is gone
		}
	}
}
