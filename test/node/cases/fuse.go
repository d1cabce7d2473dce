package cases

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// fuseServer gets the connection, which is never closed.
type fuseServer func(fd int) error

// hungFUSE mounts from outside the pod. A server inside would die with the
// container, and leave a dead mount rather than a hung one.
func hungFUSE(serve fuseServer) func(*trial) error {
	return func(t *trial) error { return t.newPod().emptyDir().startWithFUSE(serve) }
}

func (p *pod) startWithFUSE(serve fuseServer) error {
	if err := p.start(); err != nil {
		return err
	}
	dir := p.t.inEmptyDir("bucket")
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/fuse: %w", err)
	}
	if err := unix.Mount("hung", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)); err != nil {
		return fmt.Errorf("mount FUSE on %s: %w", dir, err)
	}
	return serve(fd)
}

func neverReads(int) error { return nil }

// neverReplies answers INIT and then swallows each request. Whoever sent one cannot even be killed.
func neverReplies(fd int) error {
	request := make([]byte, 1<<20)
	if _, err := unix.Read(fd, request); err != nil {
		return fmt.Errorf("read FUSE's INIT: %w", err)
	}
	// struct fuse_out_header, then fuse_init_out for protocol 7.31 with no features.
	reply := make([]byte, 16+64)
	binary.NativeEndian.PutUint32(reply, uint32(len(reply)))
	copy(reply[8:16], request[8:16])
	binary.NativeEndian.PutUint32(reply[16:], 7)
	binary.NativeEndian.PutUint32(reply[20:], 31)
	if _, err := unix.Write(fd, reply); err != nil {
		return fmt.Errorf("answer FUSE's INIT: %w", err)
	}
	go func() {
		for {
			if _, err := unix.Read(fd, request); err != nil && !errors.Is(err, unix.EINTR) {
				return // the connection has ended
			}
		}
	}()
	return nil
}
