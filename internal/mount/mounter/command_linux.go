package mounter

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/sys/features"
)

// bindByCommand binds and then remounts, because a bind takes no options of its own.
func bindByCommand(r request, direct error) error {
	_, bindOptions, remountOptions, sensitive := mount.MakeBindOptsSensitive(r.options, r.sensitive)
	r.options, r.sensitive = bindOptions, sensitive
	if err := runMount(r, "", direct); err != nil {
		return err
	}
	inherited, err := inheritedOptions(r.source)
	if err != nil {
		// This is the form that IsCorruptedMnt accepts.
		err = &os.PathError{Op: "statfs", Path: r.source, Err: err}
	} else {
		r.options = slices.Concat(remountOptions, inherited)
		err = runMount(r, "", direct)
	}
	if err == nil {
		return nil
	}
	if stays := undoBind(r.target); stays != nil {
		return errors.Join(err, stays)
	}
	return err
}

// runMount runs mount(8). direct is the system call's error, if that was tried first.
// Upstream's own runner is not used, because it logs the command's output, in which helpers repeat passwords.
func runMount(r request, mounterPath string, direct error) error {
	command := "mount"
	args, shown := mount.MakeMountArgsSensitiveWithMountFlags(r.source, r.target, r.fstype, r.options, r.sensitive, r.commandFlags)
	if mounterPath != "" {
		command, args, shown = mounterPath, slices.Insert(args, 0, command), command+" "+shown
	}
	if r.systemd && hasSystemd() {
		command, args, shown = mount.AddSystemdScopeSensitive("systemd-run", r.target, command, args, shown)
	}
	klog.Background().V(4).Info("Running mount", "command", command, "arguments", shown)
	output, err := run(command, args...)
	if err == nil {
		return nil
	}
	if direct != nil {
		err = fmt.Errorf("%w (%w)", err, direct)
	}
	// The form of upstream's message, which drivers pass on and match.
	return fmt.Errorf("mount failed: %w\nMounting command: %s\nMounting arguments: %s\nOutput: %s",
		features.ExplainPrivilege(err), command, shown, Mask(output, r.sensitive))
}

// runUmount runs umount(8). It never kills it, since it may be writing out a disk.
func runUmount(args ...string) error {
	if output, err := run("umount", args...); err != nil {
		return fmt.Errorf("umount failed: %w: %s", features.ExplainPrivilege(err), strings.Join(strings.Fields(output), " "))
	}
	return nil
}

func run(command string, args ...string) (string, error) {
	cmd := exec.Command(command, args...)
	output, err := cmd.CombinedOutput()
	// In a driver that reaps its children itself, the second wait finds none.
	if errors.Is(err, unix.ECHILD) && cmd.ProcessState != nil && cmd.ProcessState.Success() {
		err = nil
	}
	return string(output), err
}

// hasSystemd tries a scope, because systemd-run can be installed where systemd does not run.
var hasSystemd = sync.OnceValue(func() bool {
	_, err := run("systemd-run", "--description=unstick systemd probe", "--scope", "true")
	return err == nil
})
