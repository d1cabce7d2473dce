package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"

	"golang.org/x/sys/unix"
)

var systemMounts = []struct{ fstype, path string }{
	{"proc", "/proc"},
	{"sysfs", "/sys"},
	{"cgroup2", "/sys/fs/cgroup"},
	{"debugfs", "/sys/kernel/debug"},
	{"devpts", "/dev/pts"},
	{"tmpfs", "/dev/shm"},
	{"tmpfs", "/run"},
}

// runInit leaves the job to a child, because reaping orphans here would steal
// the exit status of the job's own commands.
func runInit() {
	err := setUp()
	if err == nil {
		err = superviseJob()
	}
	log.Printf("init: %v", err)
	stop(unix.LINUX_REBOOT_CMD_POWER_OFF)
}

func setUp() error {
	for _, m := range systemMounts {
		if err := os.MkdirAll(m.path, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.fstype, m.path, m.fstype, 0, ""); err != nil {
			return fmt.Errorf("mount %s: %w", m.path, err)
		}
	}
	// Programs that predate /proc/mounts read this.
	if err := os.Symlink("/proc/self/mounts", "/etc/mtab"); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return errors.Join(
		os.Setenv("PATH", path),
		os.Symlink("/proc/self/fd", "/dev/fd"),
		unix.Sethostname([]byte("node")),
		// As systemd leaves it on a real node.
		unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""),
		Run("modprobe", "fuse"),
		Run("mount", "-t", "fusectl", "fusectl", "/sys/fs/fuse/connections"),
		Run("ip", "link", "set", "lo", "up"),
	)
}

// superviseJob returns only if the job dies before it has stopped the machine.
func superviseJob() error {
	job, err := os.StartProcess(os.Args[0], os.Args, &os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	if err != nil {
		return err
	}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("wait for the job: %w", err)
		}
		if pid == job.Pid {
			return fmt.Errorf("the job died with wait status %#x", status)
		}
	}
}
