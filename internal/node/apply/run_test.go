package apply

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/internal/node/plan"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/deadline"
)

// script does what each step's path stands for.
type script map[string]func() error

func (s script) take(_ context.Context, step plan.Step) error { return s[step.Path]() }
func (script) reachRoot() error                               { return nil }

func TestASlowOrFailingPodHoldsUpNoOther(t *testing.T) {
	slow, other := &survey.Pod{UID: "slow"}, &survey.Pod{UID: "other"}
	steps := []plan.Step{
		{Pod: slow, Phase: plan.PhaseBinds, Path: "wait"}, {Pod: slow, Phase: plan.PhaseBinds, Path: "nothing"}, {Pod: slow, Phase: plan.PhaseVolumes, Path: "never"},
		{Pod: other, Phase: plan.PhaseVolumes, Path: "signal"}, {Phase: plan.PhaseStaging, Path: "last"},
	}
	busy, otherDone := errors.New("busy"), make(chan struct{})
	var slowDone atomic.Bool
	var results []error

	err := run(t.Context(), deadline.NewGuard(deadline.RealClock{}), steps, script{
		"wait":    func() error { <-otherDone; return busy },
		"nothing": func() error { slowDone.Store(true); return nil },
		"signal":  func() error { close(otherDone); return nil },
		"last":    func() error { assert.True(t, slowDone.Load(), "a staged mount waits for all pods"); return nil },
	}, func(index int, err error) {
		assert.Len(t, results, index)
		results = append(results, err)
	})

	require.ErrorIs(t, err, busy)
	require.Equal(t, []error{busy, nil, errNotTried, nil, nil}, results)
}
