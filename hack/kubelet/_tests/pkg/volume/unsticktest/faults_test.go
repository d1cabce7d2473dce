package unsticktest

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// returns fails the test if call blocks, and otherwise gives its error.
func (n *node) returns(call func() error) error {
	n.Helper()
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-time.After(patience):
		n.Fatal("the call is blocked")
		return nil
	}
}

func (n *node) dir(elem ...string) string {
	path := filepath.Join(n.base, filepath.Join(elem...))
	require.NoError(n, os.MkdirAll(path, 0o755))
	return path
}

// bindHostDir mounts a directory of the same file system, with the file "data", and returns that directory.
func (n *node) bindHostDir(target string) string {
	source := filepath.Join(n.base, "host")
	n.fill(source)
	require.NoError(n, bindOnce(source, target))
	return source
}

// mountSlowFUSE mounts an empty directory that caches nothing, and answers each request late.
func (n *node) mountSlowFUSE(path string, delay time.Duration) { n.mountServedFUSE(path, delay, 0) }

// mountServedFUSE is mountSlowFUSE whose answers, unless failure is 0, are that error.
func (n *node) mountServedFUSE(path string, delay time.Duration, failure unix.Errno) {
	const opInit, opGetattr, header = 26, 3, 16
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	require.NoError(n, err)
	require.NoError(n, unix.Mount("slow", path, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)))
	go func() {
		defer func() { _ = unix.Close(fd) }()
		request := make([]byte, 1<<20)
		for order := binary.NativeEndian; ; {
			if _, err := unix.Read(fd, request); err != nil {
				return // it has been unmounted
			}
			reply := make([]byte, header)
			switch op := order.Uint32(request[4:]); {
			case op == opInit:
				reply = append(order.AppendUint32(order.AppendUint32(reply, 7), 31), make([]byte, 56)...)
			case op == opGetattr && failure == 0:
				time.Sleep(delay)
				reply = append(reply, make([]byte, 104)...)
				order.PutUint32(reply[header+76:], unix.S_IFDIR|0o755)
			default:
				errno := -int32(cmp.Or(failure, unix.ENOSYS))
				order.PutUint32(reply[4:], uint32(errno))
			}
			order.PutUint32(reply, uint32(len(reply)))
			copy(reply[8:16], request[8:16])
			_, _ = unix.Write(fd, reply) // fails only for a request that was interrupted
		}
	}()
}

// mountImage mounts a new file system of that type. Its loop device goes with it.
func (n *node) mountImage(fsType, path string) {
	image := filepath.Join(n.base, fsType+".img")
	n.run("truncate", "--size=300M", image)
	n.run("mkfs."+fsType, "-q", image)
	n.run("mount", "-o", "loop", image, path)
}

func (n *node) ioctl(path string, request uint, value int) {
	dir, err := os.Open(path)
	require.NoError(n, err)
	defer dir.Close()
	require.NoError(n, unix.IoctlSetPointerInt(int(dir.Fd()), request, value))
}

// shutDown does to a file system what the loss of its disk does.
func (n *node) shutDown(path string) {
	const request, withoutFlush = 0x8004587d, 2
	n.ioctl(path, request, withoutFlush)
}

// freeze blocks every change to a file system, as a disk does while its path fails over.
func (n *node) freeze(path string) (thaw func()) {
	const freezeRequest, thawRequest = 0xc0045877, 0xc0045878
	n.ioctl(path, freezeRequest, 0)
	thaw = sync.OnceFunc(func() { n.ioctl(path, thawRequest, 0) })
	n.Cleanup(thaw)
	return thaw
}

// unreadableDisk returns a device that holds a file system, and whose every read fails.
func (n *node) unreadableDisk() string {
	store := n.dir("store")
	n.mountImage("xfs", store)
	image := filepath.Join(store, "image")
	n.run("truncate", "--size=16M", image)
	n.run("mkfs.ext4", "-q", image)
	device := n.run("losetup", "--find", "--show", image)
	n.Cleanup(func() { n.run("losetup", "--detach", device) })
	n.shutDown(store)
	n.run("blockdev", "--flushbufs", device)
	return device
}

// recordRuns puts a program first in PATH that only notes its arguments, and returns a reader of those.
func (n *node) recordRuns(program string) func() string {
	bin := n.dir("bin")
	log := filepath.Join(bin, program+".log")
	require.NoError(n, os.WriteFile(log, nil, 0o600))
	require.NoError(n, os.WriteFile(filepath.Join(bin, program), []byte("#!/bin/sh\necho \"$@\" >>"+log+"\n"), 0o700))
	n.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	return func() string {
		runs, err := os.ReadFile(log)
		require.NoError(n, err)
		return string(runs)
	}
}
