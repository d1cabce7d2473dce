//go:build !linux

package heal

import (
	"context"

	"github.com/unstick/unstick/internal/sys/engine"
)

// Around only calls mount, which replaces nothing off Linux.
func Around(_ context.Context, _ *engine.Engine, _ string, _ Runtime, mount func() error) error {
	return mount()
}
