package vm

import (
	"context"
	"os/exec"
)

// enforcing is a node with SELinux in enforcing mode.
var enforcing = Release{Kernel: "6.12", suite: "trixie", packages: nodePackages + ",selinux-policy-default,policycoreutils", selinux: true}

// As on RHEL, containers are confined and the node's daemons are not. Debian's policy would confine those too. A program
// of type bin_t runs in the unconfined domain initrc_t, which the module lets start containers.
//
//nolint:misspell // a program's name
const labelScript = `set -e
cat >/tmp/rig.cil <<END
(allow initrc_t container_t (process (transition)))
(allow initrc_t container_t (process2 (all)))
(allow container_t initrc_t (fd (use)))
(allow container_t initrc_t (fifo_file (all)))
(allow container_t initrc_t (process (sigchld)))
(allow container_t container_file_t (blk_file (all)))
(allow container_t nfs_t (dir (getattr open read search)))
(allow container_t nfs_t (file (getattr ioctl open read)))
END
semodule --noreload --store default --install /tmp/rig.cil
sed -i 's/^SELINUX=.*/SELINUX=enforcing/' /etc/selinux/config
setfiles -m -F /etc/selinux/default/contexts/files/file_contexts /
cd /usr/bin
chcon system_u:object_r:bin_t:s0 containerd* ctr mount umount ../sbin/runc ../sbin/rpc.* ../sbin/exportfs
chcon -R system_u:object_r:container_file_t:s0 /srv
`

// label prepares a tree for SELinux. The machine that runs it needs none.
func label(ctx context.Context, tree string) error {
	return run(exec.CommandContext(ctx, "chroot", tree, "sh", "-c", labelScript))
}
