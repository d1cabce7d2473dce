package vm

import (
	"cmp"
	"fmt"
	"strings"
)

const (
	// The cloud kernel has NVMe and ext4 built in, so it boots without an initrd.
	systemPackages = "linux-image-cloud-amd64,kmod,mount,e2fsprogs,xfsprogs,btrfs-progs,procps,iproute2"
	nodePackages   = systemPackages + ",systemd-sysv,dbus,udev,iptables,containerd,containernetworking-plugins,runc,crun,busybox-static," +
		"nfs-kernel-server,open-iscsi,tgt,bindfs,fuse3,samba,cifs-utils,lvm2"
)

// Release is a release of Debian.
type Release struct {
	// Kernel is its version of Linux.
	Kernel          string
	suite, packages string
	options         []string
	selinux         bool
}

var (
	// nodes have all that a Kubernetes node runs.
	nodes = []Release{{Kernel: "6.1", suite: "bookworm", packages: nodePackages}, {Kernel: "6.12", suite: "trixie", packages: nodePackages}}
	// Releases are all that a guest can boot.
	Releases = append([]Release{
		// Its security updates are still listed but no longer all served, so take the last point release.
		{Kernel: "5.10", suite: "bullseye", packages: systemPackages, options: []string{`--aptopt=APT::Default-Release "bullseye"`}},
	}, nodes...)
)

// NodeRelease returns the release that a node boots. The user may have chosen a kernel in place of the guest's usual one.
func NodeRelease(chosenKernel, usualKernel string, selinux bool) (Release, error) {
	if !selinux {
		return WithKernel(nodes, cmp.Or(chosenKernel, usualKernel))
	}
	if chosenKernel != "" && chosenKernel != enforcing.Kernel {
		return Release{}, fmt.Errorf("a guest with SELinux has Linux %s, not %q", enforcing.Kernel, chosenKernel)
	}
	return enforcing, nil
}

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
