//go:build !linux

package apply

import (
	"context"
	"errors"

	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/node/plan"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
)

// Plan needs Linux.
func Plan(context.Context, *engine.Engine, *plan.Plan, mount.Interface, *report.Observer, func(int, error)) error {
	return errors.ErrUnsupported
}
