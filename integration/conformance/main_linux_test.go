// Package conformance_test makes the same calls on Kubernetes' own code and on ours, and compares the outcomes.
package conformance_test

import (
	"testing"

	"github.com/unstick/unstick/internal/deadline"
	"github.com/unstick/unstick/internal/faults"
)

func TestMain(m *testing.M) {
	deadline.Shorten(deadline.Silence, deadline.Silence)
	faults.Main(m)
}
