package scratchnode

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// FUSE is a FUSE mount of an empty directory, and its end of the connection.
type FUSE struct {
	Path     string
	device   *os.File
	server   atomic.Pointer[Server]
	requests atomic.Int64
}

// Requests counts the requests that a ServedFUSE has read.
func (f *FUSE) Requests() int64 { return f.requests.Load() }

// Kill closes the connection, as a server's death does. Calls that are blocked in the mount return.
func (f *FUSE) Kill() { _ = f.device.Close() } // a second Kill finds it closed

// Connected reports whether nobody has aborted the connection, and the file system still has a mount somewhere.
func (f *FUSE) Connected() bool {
	connected := false
	if raw, err := f.device.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails after Kill, and then false is right
			events := []unix.PollFd{{Fd: int32(fd)}}
			_, err := unix.Poll(events, 0)
			connected = (err == nil || errors.Is(err, unix.EINTR)) && events[0].Revents&unix.POLLERR == 0
		})
	}
	return connected
}

func (n *Node) fuse(uid int, path []string) *FUSE {
	n.t.Helper()
	return n.fuseOf("faults", "fuse.faults", uid, path)
}

func (n *Node) fuseOf(source, fstype string, uid int, path []string) *FUSE {
	n.t.Helper()
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		Skip(n.t, "/dev/fuse")
	}
	target := n.Mount(source, fstype, 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%d", fd, uid, uid), path...)
	// Only now, because the runtime cannot poll a connection that has no mount.
	f := &FUSE{Path: target, device: os.NewFile(uintptr(fd), "/dev/fuse")}
	f.Become(Server{})
	n.t.Cleanup(f.Kill)
	return f
}

// HungFUSE mounts a file system whose server never reads a request.
func (n *Node) HungFUSE(path ...string) *FUSE {
	n.t.Helper()
	return n.fuse(0, path)
}

// DeadFUSE mounts a file system whose server has died.
func (n *Node) DeadFUSE(path ...string) *FUSE {
	n.t.Helper()
	f := n.fuse(0, path)
	f.Kill()
	return f
}

// HealthyFUSE mounts a file system whose server answers.
func (n *Node) HealthyFUSE(path ...string) *FUSE {
	n.t.Helper()
	return n.ErringFUSE(0, path...)
}

// ErringFUSE mounts a file system whose server answers everything with one errno.
func (n *Node) ErringFUSE(errno unix.Errno, path ...string) *FUSE {
	n.t.Helper()
	return n.ServedFUSE(Server{Errno: errno}, path...)
}

// SlowFUSE mounts a file system whose server answers every request, late.
func (n *Node) SlowFUSE(delay time.Duration, path ...string) *FUSE {
	n.t.Helper()
	return n.ServedFUSE(Server{Delay: delay}, path...)
}

// ServedFUSE mounts a file system whose server behaves as described.
func (n *Node) ServedFUSE(server Server, path ...string) *FUSE {
	n.t.Helper()
	if server.UID != 0 {
		NeedRoot(n.t)
	}
	f := n.fuse(server.UID, path)
	n.Must(f.answer())
	f.Become(server)
	go func() {
		for f.answer() == nil {
			continue
		}
	}()
	return f
}

// ForeignFUSE mounts a hung file system of another user, which is closed to root.
func (n *Node) ForeignFUSE(path ...string) *FUSE {
	n.t.Helper()
	NeedRoot(n.t)
	return n.fuse(1000, path)
}

// SilentFUSE mounts a file system whose server reads each request and never replies. Whoever sent one cannot
// even be killed, so the server is a process of its own: its end always frees them.
func (n *Node) SilentFUSE(path ...string) *FUSE {
	n.t.Helper()
	f := n.fuse(0, path)
	n.Must(f.answer())
	n.start(n.role("swallow"), f.device)
	f.Kill()
	return f
}

// SlowDisk mounts a disk whose last unmount leaves the table and then blocks, as a long flush does,
// until the returned process is stopped.
func (n *Node) SlowDisk(path ...string) *Process {
	n.t.Helper()
	f := n.fuseOf(n.Device(1), "fuseblk", 0, path)
	n.Must(f.answer())
	defer f.Kill()
	return n.start(n.role("swallow"), f.device)
}

// BlockStatfs leaves a statfs of this process blocked in a hung mount, as the kubelet's volume metrics do.
func (n *Node) BlockStatfs(path string) {
	n.t.Helper()
	n.block(unix.SYS_STATFS, func() error { return unix.Statfs(path, new(unix.Statfs_t)) })
}

// BlockCreate leaves this process blocked in making a file in a hung mount.
func (n *Node) BlockCreate(path string) {
	n.t.Helper()
	n.block(unix.SYS_OPENAT, func() error { return os.WriteFile(path, nil, 0o600) })
}

func (n *Node) block(systemCall int, blocked func() error) {
	n.t.Helper()
	thread := make(chan int)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		thread <- unix.Gettid()
		_ = blocked() // it fails when the test ends
	}()
	call := fmt.Sprintf("/proc/self/task/%d/syscall", <-thread)
	n.Eventually("the call blocks", func() bool {
		var number int
		text, _ := os.ReadFile(call)
		_, err := fmt.Sscan(string(text), &number)
		return err == nil && number == systemCall
	})
}

// Eventually ends the test unless the condition comes true within a minute.
func (n *Node) Eventually(what string, condition func() bool) {
	n.t.Helper()
	for end := time.Now().Add(time.Minute); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			n.t.Fatalf("gave up waiting until %s", what)
		}
	}
}
