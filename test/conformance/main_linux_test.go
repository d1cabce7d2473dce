// Package conformance_test makes the same calls on Kubernetes' own code and on ours, and compares the outcomes.
package conformance_test

import (
	"testing"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestMain(m *testing.M) {
	engine.SetDefault(engine.New(engine.Config{LastMountSilence: deadline.Silence}))
	scratchnode.Main(m)
}
