// Package deadline waits, for a limited time, for system calls that cannot be interrupted.
package deadline

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"
)

// Group runs calls on goroutines of their own, one at a time for each key. A caller whose context ends
// abandons its call, and later callers wait behind that call instead of blocking another thread.
// Nothing limits the keys together, since a hung volume could use up such a limit for a healthy one.
// The zero value is ready for use.
type Group[T any] struct {
	// ReadOnly says that all calls with one key ask the same question,
	// so that callers who waited together can share the next answer.
	ReadOnly bool

	mu      sync.Mutex
	running map[string]*call[T]
	started uint64
}

type call[T any] struct {
	number uint64
	since  time.Time
	done   chan struct{}
	value  T
	err    error
	caught *Panic
}

// Do returns the result of work, or the context's error if that ends first. If work panics, so does Do.
func (g *Group[T]) Do(ctx context.Context, key string, work func() (T, error)) (T, error) {
	return g.DoPrepared(ctx, key, func() func() (T, error) { return work })
}

// DoPrepared is Do for work that needs something of its own, such as a descriptor, because it can outlive
// the caller. It calls prepare on the caller's goroutine, and only if the work will then be run.
func (g *Group[T]) DoPrepared(ctx context.Context, key string, prepare func() func() (T, error)) (T, error) {
	defer pauseWatchdog(ctx)()
	var none T
	g.mu.Lock()
	startedBeforeUs := g.started
	g.mu.Unlock()
	for ctx.Err() == nil {
		c, ours := g.claim(key)
		if ours {
			go g.run(key, c, prepare())
		}
		select {
		case <-c.done:
			if ours || g.ReadOnly && c.number > startedBeforeUs {
				return c.result()
			}
		case <-ctx.Done():
			if ours && c.ended() {
				return c.result()
			}
		}
	}
	return none, context.Cause(ctx)
}

// BlockedFor returns how long the call for key has been running, or 0 if there is none.
func (g *Group[T]) BlockedFor(key string) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	if c := g.running[key]; c != nil {
		return time.Since(c.since)
	}
	return 0
}

func (g *Group[T]) claim(key string) (c *call[T], ours bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if c := g.running[key]; c != nil {
		return c, false
	}
	if g.running == nil {
		g.running = map[string]*call[T]{}
	}
	g.started++
	c = &call[T]{number: g.started, since: time.Now(), done: make(chan struct{})}
	g.running[key] = c
	return c, true
}

var errExited = errors.New("the call ended its goroutine")

func (g *Group[T]) run(key string, c *call[T], work func() (T, error)) {
	// A caller's mock mounter may end the goroutine with testing.T.Fatal, which must not read as success.
	c.err = errExited
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.running, key)
		close(c.done)
	}()
	growStack()
	c.caught = Catch(func() { c.value, c.err = work() })
}

func (c *call[T]) result() (T, error) {
	c.caught.Resume()
	return c.value, c.err
}

// growStack has a new goroutine's stack grown once, while there is nothing on it to copy, and not three times on the way down.
//
//go:noinline
func growStack() {
	var room [6 << 10]byte
	runtime.KeepAlive(&room)
}

func (c *call[T]) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}
