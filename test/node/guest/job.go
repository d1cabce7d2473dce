package guest

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const path = Dir + "/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// setUpJob does what neither init does.
func setUpJob() error {
	return errors.Join(
		printToHost(),
		os.Setenv("PATH", path),
		ensureTrueClock(),
		labelPrograms(),
		Run("modprobe", "--all", "loop", "fuse", "overlay"),
	)
}

// printToHost sends this process's errors and its log to the second serial port.
func printToHost() error {
	port, err := unix.Open("/dev/ttyS1", unix.O_WRONLY|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open the serial port: %w", err)
	}
	// Without this the terminal driver ends each line with CR LF.
	mode, err := unix.IoctlGetTermios(port, unix.TCGETS)
	if err == nil {
		mode.Oflag &^= unix.OPOST
		err = unix.IoctlSetTermios(port, unix.TCSETS, mode)
	}
	if err := errors.Join(err, unix.Dup2(port, unix.Stderr), unix.Close(port)); err != nil {
		return fmt.Errorf("set the serial port up: %w", err)
	}
	return nil
}

// Enforcing reports whether SELinux is in enforcing mode.
func Enforcing() bool {
	mode, err := os.ReadFile("/sys/fs/selinux/enforce")
	return err == nil && string(mode) == "1"
}

// labelPrograms lets systemd run what the host has sent, which comes without labels.
// It also frees the two programs with which the checks read a copy of a disk, since the policy keeps them out of /tmp.
func labelPrograms() error {
	if !Enforcing() {
		return nil
	}
	return Run("chcon", "--recursive", "system_u:object_r:bin_t:s0", Dir, "/usr/sbin/e2fsck", "/usr/sbin/debugfs")
}
