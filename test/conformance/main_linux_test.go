// Package conformance_test makes the same calls on Kubernetes' own code and on ours, and compares the outcomes.
package conformance_test

import (
	"testing"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestMain(m *testing.M) {
	deadline.Shorten(deadline.Silence, deadline.Silence)
	scratchnode.Main(m)
}
