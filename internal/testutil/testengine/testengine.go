// Package testengine gives the library's public functions an engine of a test's choosing.
package testengine

import (
	"testing"

	"github.com/unstick/unstick/internal/sys/engine"
)

// Use has the public functions use a new engine until the test ends. The test must not run in parallel with others.
func Use(t testing.TB, config engine.Config) *engine.Engine {
	before, own := engine.Default(), engine.New(config)
	engine.SetDefault(own)
	t.Cleanup(func() { engine.SetDefault(before) })
	return own
}
