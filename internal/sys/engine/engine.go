// Package engine has the one value that owns all that a process remembers between calls.
//
// Internal code is given an Engine. The public packages pass it Default, and a test can put its own in that place.
package engine

import (
	"cmp"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/ledger"
)

// Config is what an Engine is made from. The zero value is what users get.
type Config struct {
	// Clock is the real one if it is nil.
	Clock deadline.Clock
	// Silence and LastMountSilence, unless they are 0, replace the constants of package deadline.
	Silence, LastMountSilence time.Duration
}

// Engine is the state of a process. Its parts are safe for concurrent use.
type Engine struct {
	// Guard runs every call that may hang, and has the clock.
	*deadline.Guard
	// Silence and LastMountSilence are as in package deadline.
	Silence, LastMountSilence time.Duration

	// Kernel is what is remembered of the kernel's answers.
	Kernel

	// Flushes are the unmounts of whole removals. LayerFlushes are those of Unmount, which a removal may have called
	// through its caller's mounter, and which must therefore not wait for that removal's.
	Flushes, LayerFlushes ledger.Flushes
	Removals              ledger.Removals
	Requests              ledger.Requests
	Waiters               ledger.Waiters
}

// New returns an Engine that remembers nothing yet. It makes no system call.
func New(config Config) *Engine {
	guard := deadline.NewGuard(cmp.Or[deadline.Clock](config.Clock, deadline.RealClock{}))
	return &Engine{
		Guard:            guard,
		Silence:          cmp.Or(config.Silence, deadline.Silence),
		LastMountSilence: cmp.Or(config.LastMountSilence, deadline.LastMountSilence),
		Kernel:           newKernel(guard),
	}
}

// MayEvict reports whether mounts may be evicted or lazily detached.
// The environment is read each time, since a program may set it after its first call.
func (*Engine) MayEvict() bool { return !strings.EqualFold(os.Getenv("UNSTICK_EVICT"), "off") }

// CommandsOnly reports whether every mounter has to run mount(8) and umount(8). It reads the environment as MayEvict does.
func (*Engine) CommandsOnly() bool { return os.Getenv("UNSTICK_MOUNT") == "exec" }

var defaultEngine atomic.Pointer[Engine]

// Default returns the process's Engine.
func Default() *Engine {
	if defaultEngine.Load() == nil {
		defaultEngine.CompareAndSwap(nil, New(Config{}))
	}
	return defaultEngine.Load()
}

// SetDefault is for tests. Calls that are under way keep the Engine that they began with.
func SetDefault(e *Engine) { defaultEngine.Store(e) }
