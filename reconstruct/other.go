//go:build !linux

package reconstruct

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/report"
)

type (
	survey struct{}
	run    struct{}
)

func scan(context.Context, string, options) (*Node, error) { return nil, errors.ErrUnsupported }

func newRun(planOptions, *report.Observer) *run { return nil }

func (*survey) planRemoval(plan *Plan, _ []types.UID) { plan.err = errors.ErrUnsupported }
func (*survey) planRelease(*Plan, []types.UID) error  { return errors.ErrUnsupported }
func (*survey) planPrune(*Plan, Prune) error          { return errors.ErrUnsupported }
