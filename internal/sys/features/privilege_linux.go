package features

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// ExplainPrivilege adds to the error of a mount operation that this process lacks CAP_SYS_ADMIN, if it does.
func ExplainPrivilege(err error) error {
	if err == nil || MayMount() {
		return err
	}
	return fmt.Errorf("%w: this process lacks CAP_SYS_ADMIN; run it as root or in a privileged container", err)
}

// InUserNamespace reports whether this process lives in any but the machine's first user namespace.
func InUserNamespace() bool {
	const first = 0xEFFFFFFD // the inode number that the kernel gives it
	var st unix.Stat_t
	return unix.Stat("/proc/self/ns/user", &st) == nil && st.Ino != first
}

// MayMount reports whether this process has CAP_SYS_ADMIN, or cannot tell that it lacks it.
func MayMount() bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	return unix.Capget(&header, &sets[0]) != nil || sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}
