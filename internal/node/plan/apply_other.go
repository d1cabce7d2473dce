//go:build !linux

package plan

import (
	"context"
	"errors"

	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/sys/report"
)

// Apply needs Linux.
func (*Plan) Apply(context.Context, mount.Interface, *report.Observer, func(int, error)) error {
	return errors.ErrUnsupported
}
