// Package deadline waits, for a limited time, for system calls that cannot be interrupted.
package deadline

import (
	"context"
	"errors"
	"sync"
	"time"
)

// Guard runs each call that may hang on a goroutine of its own, so that its caller can stop waiting.
//
// A call is named by an operation and a key, which is usually a path. Calls with one name run one at a time, so a
// retry waits behind a blocked call and does not block another thread. Nothing limits the calls together,
// since a hung volume could use up such a limit for a healthy one.
type Guard struct {
	Clock

	mu      sync.Mutex
	running map[callName]*guardedCall
	started uint64
}

// NewGuard returns a Guard whose limits run on that clock.
func NewGuard(clock Clock) *Guard {
	return &Guard{Clock: clock, running: map[callName]*guardedCall{}}
}

// Op names an operation, such as "unmount.Remove". Its package's name keeps it apart from other packages' operations.
type Op string

type callName struct {
	op  Op
	key string
}

type guardedCall struct {
	Call
	// number counts the calls in the order in which they began.
	number uint64
	began  time.Time
	// value is of the one type that the call's operation returns.
	value any
	err   error
}

// Run returns the error of work, or the context's if that ends first. The work then runs on. If work panics, so does Run.
func (g *Guard) Run(ctx context.Context, op Op, key string, work func() error) error {
	return g.RunPrepared(ctx, op, key, func() func() error { return work })
}

// RunPrepared is Run for work that needs something of its own, such as a descriptor, because it can outlive
// the caller. It calls prepare on the caller's goroutine, and only if the work will then be run.
func (g *Guard) RunPrepared(ctx context.Context, op Op, key string, prepare func() (work func() error)) error {
	_, err := guarded(ctx, g, callName{op, key}, false, func() func() (struct{}, error) {
		work := prepare()
		return func() (struct{}, error) { return struct{}{}, work() }
	})
	return err
}

// Do is Run for work that returns a value.
func Do[T any](ctx context.Context, g *Guard, op Op, key string, work func() (T, error)) (T, error) {
	return guarded(ctx, g, callName{op, key}, false, func() func() (T, error) { return work })
}

// Ask is Do for a question that changes nothing. Callers who have waited together share the next answer.
// Nobody gets the answer of a call that began before they asked.
func Ask[T any](ctx context.Context, g *Guard, op Op, key string, question func() (T, error)) (T, error) {
	return guarded(ctx, g, callName{op, key}, true, func() func() (T, error) { return question })
}

// BlockedFor returns how long the call with that name has been running, or 0 if there is none.
func (g *Guard) BlockedFor(op Op, key string) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	if c := g.running[callName{op, key}]; c != nil {
		return g.Since(c.began)
	}
	return 0
}

func guarded[T any](ctx context.Context, g *Guard, name callName, shared bool, prepare func() func() (T, error)) (none T, _ error) {
	defer pauseSupervision(ctx)()
	g.mu.Lock()
	startedBeforeUs := g.started
	g.mu.Unlock()
	for ctx.Err() == nil {
		c, ours := g.claim(name)
		if ours {
			work := prepare()
			c.start(func() {
				defer g.release(name)
				c.value, c.err = work()
			})
		}
		select {
		case <-c.done:
		case <-ctx.Done():
		}
		if c.hasEnded() && (ours || shared && c.number > startedBeforeUs) {
			c.Wait()
			value, _ := c.value.(T) // a call that ended its goroutine has none
			return value, c.err
		}
	}
	return none, context.Cause(ctx)
}

// A caller's mock mounter may end the goroutine with testing.T.Fatal, which must not read as success.
var errExited = errors.New("the call ended its goroutine")

// claim returns the call that runs under the name, or else a new one that the caller has to start.
func (g *Guard) claim(name callName) (c *guardedCall, ours bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if c := g.running[name]; c != nil {
		return c, false
	}
	g.started++
	c = &guardedCall{Call: Call{done: make(chan struct{})}, number: g.started, began: g.Now(), err: errExited}
	g.running[name] = c
	return c, true
}

func (g *Guard) release(name callName) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.running, name)
}
