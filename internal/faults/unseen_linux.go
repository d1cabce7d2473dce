package faults

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"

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
