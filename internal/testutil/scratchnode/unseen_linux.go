package scratchnode

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

func bindSocketIn(dir string) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	// By a relative name, since an address has room for few bytes.
	if err := unix.Chdir(dir); err != nil {
		return err
	}
	return errors.Join(unix.Bind(fd, &unix.SockaddrUnix{Name: "socket" + strconv.Itoa(os.Getpid())}), unix.Chdir("/"))
}

// sendToNobody leaves a descriptor of path on its way through a socket, where it belongs to no process.
func sendToNobody(path string) error {
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	fd, err := unix.Open(path, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	return errors.Join(unix.Sendmsg(sockets[0], []byte{0}, unix.UnixRights(fd), nil, 0), unix.Close(fd))
}

func attachUntilExit(file string) error {
	device, err := exec.Command("losetup", "--find", "--show", file).Output()
	if err != nil {
		return err
	}
	// While the device is open elsewhere, the ioctl only marks it for the last close. Older kernels do not count its own descriptor.
	var fd int
	for range 2 {
		if fd, err = unix.Open(strings.TrimSpace(string(device)), unix.O_RDONLY, 0); err != nil {
			return err
		}
	}
	return unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0)
}

func registerWithRing(path string) error {
	const registerFiles = 2
	var parameters [120]byte
	ring, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&parameters)), 0)
	if errno != 0 {
		return errno
	}
	fd, err := unix.Open(path, unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	files := [1]int32{int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_IO_URING_REGISTER, ring, registerFiles, uintptr(unsafe.Pointer(&files)), 1, 0, 0); errno != 0 {
		return errno
	}
	return unix.Close(fd)
}
