//go:build !linux

package survey

import (
	"context"
	"errors"

	"github.com/unstick/unstick/internal/sys/engine"
)

// Take needs Linux.
func Take(context.Context, *engine.Engine, string, Options) (*Node, error) {
	return nil, errors.ErrUnsupported
}
