package unmount

import (
	"context"

	"github.com/unstick/unstick/internal/teardown/decide"
)

// Auditor is told of each step before it is taken, and returns what to call after it.
// With one, a test compares the reach that a step predicts with what the kernel then does.
type Auditor func(decide.Step, decide.Facts) (after func())

type auditorKey struct{}

// WithAuditor returns a context whose removals are audited.
func WithAuditor(ctx context.Context, auditor Auditor) context.Context {
	return context.WithValue(ctx, auditorKey{}, auditor)
}

func auditorOf(ctx context.Context) Auditor {
	if auditor, audited := ctx.Value(auditorKey{}).(Auditor); audited {
		return auditor
	}
	return func(decide.Step, decide.Facts) func() { return func() {} }
}
