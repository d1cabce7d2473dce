// Package testengine gives the library's public functions an engine whose clock can jump over a wait.
package testengine

import (
	"testing"

	"github.com/unstick/unstick/internal/sys/engine"
)

// Install is for a TestMain. It has the public functions use a new engine on Clock.
func Install(config engine.Config) {
	config.Clock = Clock
	engine.SetDefault(engine.New(config))
}

// Use is Install for one test, which must not run in parallel with others.
func Use(t testing.TB, config engine.Config) {
	before := engine.Default()
	t.Cleanup(func() { engine.SetDefault(before) })
	Install(config)
}

// SkippingWaits runs a call that waits for something which the test knows will not happen: the answer of a hung server,
// or the end of a holder. Whenever this process has nothing else to do, Clock jumps to the next time limit.
// A system call that is slow, a child that is waited for, and a goroutine that wants a processor all hold the clock back.
//
// What this process cannot see does not. So the call must not depend on a FUSE server's answer, on a process that
// is ending, or on a disk that the kernel is about to release. No other test may run meanwhile, and a context
// with a deadline has to come from Clock, inside the call.
func SkippingWaits[T any](call func() T) T {
	defer Clock.skipWhileIdle()()
	return call()
}
