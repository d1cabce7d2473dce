package scratchnode

import "golang.org/x/sys/unix"

// StalledFUSE mounts a file system whose server starts, and then never reads a request.
func (n *Node) StalledFUSE(path ...string) *FUSE {
	n.t.Helper()
	f := n.fuse(0, path)
	n.Must(f.answer())
	return f
}

// Asked reports whether a request waits for a StalledFUSE. Whoever sent it is blocked until Kill.
func (f *FUSE) Asked() (asked bool) {
	if raw, err := f.device.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails after Kill, and then false is right
			events := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
			_, err := unix.Poll(events, 0)
			asked = err == nil && events[0].Revents == unix.POLLIN
		})
	}
	return asked
}
