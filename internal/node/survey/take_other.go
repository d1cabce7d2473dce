//go:build !linux

package survey

import (
	"context"
	"errors"
)

// Take needs Linux.
func Take(context.Context, string, Options) (*Node, error) { return nil, errors.ErrUnsupported }
