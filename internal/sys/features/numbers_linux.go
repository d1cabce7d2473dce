package features

import "golang.org/x/sys/unix"

// The x/sys of Kubernetes 1.30 lacks these. New system calls have the same distance from each other on every architecture.
const (
	SysStatmount     = unix.SYS_OPENAT2 + 20
	SysListmount     = unix.SYS_OPENAT2 + 21
	StatxMntIDUnique = 0x4000
	MoveMountBeneath = 0x200
)
