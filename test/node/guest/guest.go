// Package guest runs the job of a machine that package vm boots, as a unit of systemd's or as the init itself.
package guest

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// Dir holds the files that the host sent.
	Dir = "/rig"
	// Plan is the host's instructions.
	Plan = Dir + "/plan.json"
	// Out is fetched by the host after power-off.
	Out = Dir + "/out"
	// Marker is on the kernel command line of a guest.
	Marker = "UNSTICK_GUEST=1"
)

// Main sets the machine up, runs job and powers off. Anywhere but in a guest
// it refuses, since a job mounts, kills and reboots as it pleases.
func Main(job func() error) {
	log.SetFlags(0)
	if err := checkMachine(); err != nil {
		log.Fatalf("this program only runs in the test guest: %v", err)
	}
	if os.Getpid() == 1 {
		runInit()
		return
	}
	err := setUpJob()
	if err == nil {
		err = job()
	}
	if err != nil {
		log.Printf("error: %v", err)
	}
	// Not by exiting: a thread that is blocked in a hung mount would keep the process.
	stop(unix.LINUX_REBOOT_CMD_POWER_OFF)
}

// Reboot resets the machine like a power cut after a sync: nothing is stopped or unmounted.
func Reboot() {
	unix.Sync()
	stop(unix.LINUX_REBOOT_CMD_RESTART)
}

// Run runs a program to its end. Its output is in the error.
func Run(program string, args ...string) error {
	cmd := exec.Command(program, args...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(out))
	}
	return nil
}

func checkMachine() error {
	// The kernel hands init the parameters that it does not know as its environment.
	if !slices.Contains(os.Environ(), Marker) {
		return errors.New("the kernel was not started with " + Marker)
	}
	if os.Getpid() == 1 {
		return nil
	}
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return err
	}
	if !slices.Contains(strings.Fields(string(cmdline)), Marker) {
		return errors.New("the kernel was not started with " + Marker)
	}
	devices, err := os.ReadDir("/sys/class/net")
	if err != nil {
		return err
	}
	for _, device := range devices {
		if device.Name() != "lo" {
			return fmt.Errorf("the machine has the network device %s", device.Name())
		}
	}
	return nil
}

// stop saves Out alone: a sync of everything would wait for a hung mount.
func stop(how int) {
	out, err := os.Open(Out)
	if err == nil {
		err = unix.Syncfs(int(out.Fd()))
	}
	if err != nil {
		log.Printf("save %s: %v", Out, err)
	}
	// Let the serial port send the last lines; they are only progress, so a failure is harmless.
	_ = unix.IoctlSetInt(unix.Stderr, unix.TCSBRK, 1)
	log.Fatalf("stop the machine: %v", unix.Reboot(how))
}
