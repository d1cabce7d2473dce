// Package shortwaits is for the tests that run inside the Kubernetes tree, which cannot import the library's internal packages.
package shortwaits

import (
	"time"

	"github.com/unstick/unstick/internal/sys/engine"
)

// Use gives the library an engine with these two limits. It comes before any other call of the library.
func Use(silence, lastMountSilence time.Duration) {
	engine.SetDefault(engine.New(engine.Config{Silence: silence, LastMountSilence: lastMountSilence}))
}
