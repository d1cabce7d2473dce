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
	nodePackages   = systemPackages + ",linux-image-6.12-cloud-amd64,iptables,containerd,runc,busybox-static," +
		"nfs-kernel-server,open-iscsi,tgt,udev,bindfs,fuse3"

	// All else that a guest runs is on its second disk, so the base never goes stale.
	initScript = "#!/bin/sh\nmkdir -p /rig && mount -n -t ext4 /dev/nvme0n2 /rig && exec /rig/init\n"
)

// Release is a release of Debian, and one of its kernels. The kernels of one release share an image.
type Release struct {
	// Kernel is its version of Linux.
	Kernel          string
	suite, packages string
	options         []string
}

var (
	// Nodes have all that a Kubernetes node runs. The first is the usual one.
	Nodes = []Release{{"6.1", "bookworm", nodePackages, nil}, {"6.12", "bookworm", nodePackages, nil}}
	// Releases are all that a guest can boot.
	Releases = append([]Release{
		// Its security updates are still listed but no longer all served, so take the last point release.
		{"5.10", "bullseye", systemPackages, []string{`--aptopt=APT::Default-Release "bullseye"`}},
	}, Nodes...)
)

// WithKernel returns the one of the releases that has that version of Linux.
func WithKernel(releases []Release, version string) (Release, error) {
	var known []string
	for _, release := range releases {
		if release.Kernel == version {
			return release, nil
		}
		known = append(known, release.Kernel)
	}
	return Release{}, fmt.Errorf("no guest has Linux %q; choose from %s", version, strings.Join(known, ", "))
}

// Base is a Debian system that any number of guests boot from. None writes to it.
type Base struct{ dir, version string }

func (b Base) disk() string { return filepath.Join(b.dir, "root.img") }

func (b Base) kernel() (string, error) {
	kernels, err := filepath.Glob(filepath.Join(b.dir, "boot", "vmlinuz-"+b.version+".*"))
	if err != nil {
		return "", err
	}
	if len(kernels) != 1 {
		return "", fmt.Errorf("want one Linux %s in %s, found %d; delete that directory to build it again", b.version, b.dir, len(kernels))
	}
	return filepath.Abs(kernels[0])
}

// EnsureBase returns the base that is kept under cache, and builds it if there is none.
func EnsureBase(ctx context.Context, cache string, release Release) (Base, error) {
	recipe := sha256.Sum256([]byte(release.suite + release.packages + initScript))
	base := Base{filepath.Join(cache, fmt.Sprintf("base-%x", recipe[:4])), release.Kernel}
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
	if err := (Base{dir: work}).build(ctx, release); err != nil {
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
		"--include=" + release.packages, "--dpkgopt=path-exclude=/usr/share/doc/*"}
	cmd := exec.CommandContext(ctx, "mmdebstrap", slices.Concat(args, release.options, []string{release.suite, tree})...)
	cmd.Env = append(os.Environ(), "INITRD=No")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	return run(cmd)
}
