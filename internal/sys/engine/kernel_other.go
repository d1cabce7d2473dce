//go:build !linux

package engine

import "github.com/unstick/unstick/internal/sys/deadline"

// Kernel has no parts but on Linux.
type Kernel struct{}

func newKernel(*deadline.Guard) Kernel { return Kernel{} }
