// Package vm runs a program as the init of a Debian guest in QEMU, in software
// emulation and with no network device. Package guest is the other side.
package vm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/unstick/unstick/test/node/guest"
)

// Guest is one machine, from its first boot until it powers off.
type Guest struct {
	Base Base
	// Files maps a name under guest.Dir to a file or directory here. "init" is run.
	Files map[string]string
	// Plan tells init what to do. It reads it from guest.Plan.
	Plan []byte
	// Dir is replaced. It receives console.log, and guest.Out as "out".
	Dir string
	// Progress receives what init prints.
	Progress io.Writer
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
	cmd := exec.CommandContext(ctx, "qemu-system-x86_64",
		"-nodefaults", "-display", "none", "-nic", "none",
		"-accel", "tcg,thread=multi", "-cpu", "Westmere", "-smp", "2", "-m", "4G",
		"-kernel", kernel,
		"-append", "root=/dev/nvme0n1 rw rootwait devtmpfs.mount=1 init=/sbin/rig-init console=ttyS0 "+
			"mitigations=off no_timer_check tsc=reliable "+guest.Marker,
		"-device", "nvme,serial=rig",
		"-drive", "if=none,id=root,file=root.qcow2,format=qcow2,cache=unsafe", "-device", "nvme-ns,drive=root,nsid=1",
		"-drive", "if=none,id=rig,file=rig.img,format=raw,cache=unsafe", "-device", "nvme-ns,drive=rig,nsid=2",
		"-serial", "file:../console.log", "-serial", "stdio",
	)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stdout, cmd.Stderr = disks, g.Progress, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("QEMU (see %s): %w %s", filepath.Join(g.Dir, "console.log"),
			errors.Join(ctx.Err(), err), bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}
