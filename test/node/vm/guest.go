// Package vm runs a program in a Debian guest in QEMU, in software
// emulation and with no network device. Package guest is the other side.
package vm

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/unstick/unstick/test/node/guest"
)

// These parameters of the kernel's take out work that no test depends on. With fixed addresses, QEMU translates a program only once.
const spareTheEmulator = "mitigations=off no_timer_check tsc=reliable norandmaps init_on_alloc=0 apparmor=0 cryptomgr.notests"

// Guest is one machine, from its first boot until it powers off.
type Guest struct {
	Base Base
	// Systemd runs the job as a unit. Without it the job is the machine's init, and boots sooner.
	Systemd bool
	// Files maps a name under guest.Dir to a file or directory here. "init" is the job.
	Files map[string]string
	// Plan tells the job what to do. It reads it from guest.Plan.
	Plan []byte
	// Dir is replaced. It receives console.log, and guest.Out as "out".
	Dir string
	// Progress receives each line that the job prints.
	Progress func(line string)
}

// Run boots the guest on a fresh disk, which lasts through the guest's own
// reboots. What the guest wrote is fetched even when ctx ends first.
func (g Guest) Run(ctx context.Context) (err error) {
	dir, err := filepath.Abs(g.Dir)
	if err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	disks := filepath.Join(dir, "disks")
	defer func() { err = errors.Join(err, os.RemoveAll(disks)) }()
	if err := g.makeDisks(ctx, disks); err != nil {
		return err
	}
	return errors.Join(
		g.boot(ctx, disks),
		extractOut(context.WithoutCancel(ctx), filepath.Join(disks, "rig.img"), dir),
	)
}

func (g Guest) makeDisks(ctx context.Context, dir string) error {
	tree := filepath.Join(dir, "rig")
	if err := stage(ctx, tree, g.Files); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(tree, filepath.Base(guest.Plan)), g.Plan, 0o644); err != nil {
		return err
	}
	if err := makeDisk(ctx, tree, filepath.Join(dir, "rig.img"), "2G"); err != nil {
		return err
	}
	base, err := filepath.Abs(g.Base.disk())
	if err != nil {
		return err
	}
	return run(exec.CommandContext(ctx, "qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", base,
		filepath.Join(dir, "root.qcow2")))
}

func (g Guest) boot(ctx context.Context, disks string) error {
	kernel, err := g.Base.kernel()
	if err != nil {
		return err
	}
	init := "init=/sbin/rig-init"
	if g.Systemd {
		// Go's runtime sleeps for microseconds at a time, and each switch between processes empties QEMU's caches.
		// Without fine timers, a node's daemons wake far less often.
		init = "systemd.unit=rig.service systemd.condition-needs-update=0 highres=off"
	}
	security := "audit=0"
	if g.Base.release.selinux {
		// Denials go to the console, where the rate limit would drop some.
		security = "security=selinux sysctl.kernel.printk_ratelimit=0"
	}
	console := filepath.Join(g.Dir, "console.log")
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() { stop(awaitPanic(ctx, console)) }()
	cmd := exec.CommandContext(ctx, "qemu-system-x86_64",
		"-nodefaults", "-display", "none", "-nic", "none",
		"-accel", "tcg,thread=multi", "-cpu", "Westmere", "-smp", "2", "-m", "6G",
		"-kernel", kernel,
		"-append", strings.Join([]string{"root=/dev/nvme0n1 rw rootwait devtmpfs.mount=1 console=ttyS0", spareTheEmulator, security, init, guest.Marker}, " "),
		"-drive", "if=none,id=root,file=root.qcow2,format=qcow2,cache=unsafe", "-device", "nvme,serial=root,drive=root",
		"-drive", "if=virtio,file=rig.img,format=raw,cache=unsafe",
		"-serial", "file:../console.log", "-serial", "stdio",
	)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = disks, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := relay(cmd, g.Progress); err != nil {
		return fmt.Errorf("QEMU (see %s): %w %s", console, errors.Join(context.Cause(ctx), err), bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}

// relay runs cmd, and hands over each line of its output.
func relay(cmd *exec.Cmd, receive func(line string)) error {
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		receive(lines.Text())
	}
	// After a line that is too long, QEMU must still not block on its output.
	_, err = io.Copy(io.Discard, output)
	return errors.Join(err, cmd.Wait())
}
