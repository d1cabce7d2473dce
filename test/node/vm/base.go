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
	"strings"
	"syscall"
)

const (
	// The cloud kernel has NVMe and ext4 built in, so it boots without an initrd.
	systemPackages = "linux-image-cloud-amd64,kmod,mount,e2fsprogs,xfsprogs,btrfs-progs,procps,iproute2"
	nodePackages   = "iptables,containerd,runc,busybox-static,nfs-kernel-server,open-iscsi,tgt,udev"

	// All else that a guest runs is on its second disk, so the base never goes stale.
	initScript = "#!/bin/sh\nmkdir -p /rig && mount -n -t ext4 /dev/nvme0n2 /rig && exec /rig/init\n"
)

// Release is a release of Debian, with its own kernel.
type Release struct {
	// Kernel is its version of Linux.
	Kernel          string
	suite, packages string
	options         []string
}

var (
	// Node has all that a Kubernetes node runs.
	Node = Release{"6.1", "bookworm", systemPackages + "," + nodePackages, nil}
	// Releases are all that a guest can boot.
	Releases = []Release{
		// Its security updates are still listed but no longer all served, so take the last point release.
		{"5.10", "bullseye", systemPackages, []string{`--aptopt=APT::Default-Release "bullseye"`}},
		Node,
	}
)

// Base is a Debian system that any number of guests boot from. None writes to it.
type Base struct{ dir string }

func (b Base) kernel() string { return filepath.Join(b.dir, "vmlinuz") }
func (b Base) disk() string   { return filepath.Join(b.dir, "root.img") }

// EnsureBase returns the base that is kept under cache, and builds it if there is none.
func EnsureBase(ctx context.Context, cache string, release Release) (Base, error) {
	recipe := sha256.Sum256([]byte(release.suite + release.packages + initScript))
	base := Base{filepath.Join(cache, fmt.Sprintf("base-%x", recipe[:4]))}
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
	if err := (Base{work}).build(ctx, release); err != nil {
		return Base{}, errors.Join(err, os.RemoveAll(work))
	}
	return base, errors.Join(os.Chmod(work, 0o755), os.Rename(work, base.dir))
}

func (b Base) build(ctx context.Context, release Release) error {
	tree := filepath.Join(b.dir, "tree")
	if err := bootstrap(ctx, tree, release); err != nil {
		return err
	}
	err := errors.Join(
		os.WriteFile(filepath.Join(tree, "sbin/rig-init"), []byte(initScript), 0o755),
		os.WriteFile(filepath.Join(tree, "etc/hosts"), []byte("127.0.0.1 localhost node\n"), 0o644),
		// mmdebstrap copies this machine's, and the guest has nobody to ask.
		os.WriteFile(filepath.Join(tree, "etc/resolv.conf"), nil, 0o644),
	)
	if err != nil {
		return err
	}
	kernels, err := filepath.Glob(filepath.Join(tree, "boot/vmlinuz-*"))
	if err != nil {
		return err
	}
	if len(kernels) != 1 {
		return fmt.Errorf("want one kernel in the image, found [%s]", strings.Join(kernels, " "))
	}
	if err := os.Rename(kernels[0], b.kernel()); err != nil {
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
		"--include=" + release.packages, "--dpkgopt=path-exclude=/usr/share/doc/*"}
	cmd := exec.CommandContext(ctx, "mmdebstrap", slices.Concat(args, release.options, []string{release.suite, tree})...)
	cmd.Env = append(os.Environ(), "INITRD=No")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	return run(cmd)
}
