//go:build !linux

package emptydir

import (
	"context"
	"errors"

	"github.com/unstick/unstick/internal/sys/report"
)

func tearDown(_ context.Context, dir string, _ options) error {
	return report.PathError("remove", dir, errors.ErrUnsupported)
}
