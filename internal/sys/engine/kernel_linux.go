package engine

import (
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/loop"
	"github.com/unstick/unstick/internal/sys/mountns"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Kernel is the parts of an Engine that ask the kernel.
type Kernel struct {
	Mounts  *mounttable.Reader
	Health  *health.Prober
	Holders *holders.Scanner
	Loops   *loop.Manager
	// EmptyNamespace is where evictions are made from.
	EmptyNamespace *mountns.Empty
}

func newKernel(guard *deadline.Guard) Kernel {
	mounts := mounttable.NewReader(guard)
	scanner := holders.NewScanner(guard, mounts)
	return Kernel{
		Mounts:         mounts,
		Health:         health.NewProber(guard, mounts),
		Holders:        scanner,
		Loops:          loop.NewManager(guard, mounts, scanner),
		EmptyNamespace: new(mountns.Empty),
	}
}
