package vm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/unstick/unstick/test/node/guest"
)

// All else that a guest runs is on its second disk, so the base never goes stale.
// That is no NVMe disk, since Linux 6.12 numbers those in the order in which they happen to answer.
const initScript = "#!/bin/sh\nmkdir -p /rig && /sbin/modprobe -a virtio_pci virtio_blk && mount -n -t ext4 /dev/vda /rig && exec /rig/init\n"

// The guest boots into this unit and not into multi-user.target, so that no package's daemon starts unasked.
const jobUnit = `[Unit]
Wants=dbus.service
After=dbus.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
ExecStart=/sbin/rig-init
Environment=` + guest.Marker + `
TasksMax=infinity
`

// Base is a Debian system that any number of guests boot from. None writes to it.
type Base struct {
	dir     string
	release Release
}

func (b Base) disk() string { return filepath.Join(b.dir, "root.img") }

func (b Base) kernel() (string, error) {
	kernels, err := filepath.Glob(filepath.Join(b.dir, "boot", "vmlinuz-"+b.release.Kernel+".*"))
	if err != nil {
		return "", err
	}
	if len(kernels) != 1 {
		return "", fmt.Errorf("want one Linux %s in %s, found %d; delete that directory to build it again", b.release.Kernel, b.dir, len(kernels))
	}
	return filepath.Abs(kernels[0])
}

// EnsureBase returns the base that is kept under cache, and builds it if there is none.
func EnsureBase(ctx context.Context, cache string, release Release) (Base, error) {
	steps := release.suite + release.packages + initScript + jobUnit
	if release.selinux {
		steps += labelScript
	}
	recipe := sha256.Sum256([]byte(steps))
	base := Base{filepath.Join(cache, fmt.Sprintf("base-%x", recipe[:4])), release}
	if _, err := os.Stat(base.disk()); err == nil {
		return base, nil
	}
	if os.Geteuid() != 0 {
		return Base{}, errors.New("building the guest's image needs root; later runs do not")
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return Base{}, err
	}
	work, err := os.MkdirTemp(cache, "building-")
	if err != nil {
		return Base{}, err
	}
	log.Printf("building the image of the Linux %s guest in %s (once, about two minutes)", release.Kernel, base.dir)
	if err := (Base{work, release}).build(ctx); err != nil {
		return Base{}, errors.Join(err, os.RemoveAll(work))
	}
	return base, errors.Join(os.Chmod(work, 0o755), os.Rename(work, base.dir))
}

func (b Base) build(ctx context.Context) error {
	tree := filepath.Join(b.dir, "tree")
	if err := bootstrap(ctx, tree, b.release); err != nil {
		return err
	}
	err := errors.Join(
		os.WriteFile(filepath.Join(tree, "sbin/rig-init"), []byte(initScript), 0o755),
		os.MkdirAll(filepath.Join(tree, "etc/systemd/system"), 0o755),
		os.WriteFile(filepath.Join(tree, "etc/systemd/system/rig.service"), []byte(jobUnit), 0o644),
		os.WriteFile(filepath.Join(tree, "etc/hostname"), []byte("node\n"), 0o644),
		os.WriteFile(filepath.Join(tree, "etc/hosts"), []byte("127.0.0.1 localhost node\n"), 0o644),
		// mmdebstrap copies this machine's, and the guest has nobody to ask.
		os.WriteFile(filepath.Join(tree, "etc/resolv.conf"), nil, 0o644),
	)
	if err == nil && b.release.selinux {
		err = label(ctx, tree)
	}
	if err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(tree, "boot"), filepath.Join(b.dir, "boot")); err != nil {
		return err
	}
	if err := makeDisk(ctx, tree, b.disk(), "16G"); err != nil {
		return err
	}
	return os.RemoveAll(tree)
}

func bootstrap(ctx context.Context, tree string, release Release) error {
	args := []string{"--variant=essential", "--architectures=amd64",
		// The tree is deleted afterwards, so nothing of this machine is ever bound into it.
		"--skip=chroot/mount",
		"--include=" + release.packages, "--dpkgopt=path-exclude=/usr/share/doc/*",
		// The test makes a unit of that name itself, since it chooses the runtime's mount namespace.
		"--dpkgopt=path-exclude=*/systemd/system/containerd.service"}
	cmd := exec.CommandContext(ctx, "mmdebstrap", slices.Concat(args, release.options, []string{release.suite, tree})...)
	cmd.Env = append(os.Environ(), "INITRD=No")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	return run(cmd)
}
