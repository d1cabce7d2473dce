package deadline

import (
	"runtime"
	"runtime/debug"

	"k8s.io/klog/v2"
)

// Call is work on another goroutine, whose panic goes to whoever waits for it.
type Call struct {
	done   chan struct{}
	caught *Panic
}

// Go starts work.
func Go(work func()) *Call {
	c := &Call{done: make(chan struct{})}
	c.start(work)
	return c
}

func (c *Call) start(work func()) {
	go func() {
		defer close(c.done)
		growStack()
		c.caught = Catch(work)
	}()
}

// growStack has a new goroutine's stack grown once, while there is nothing on it to copy, and not three times on the way down.
//
//go:noinline
func growStack() {
	var room [6 << 10]byte
	runtime.KeepAlive(&room)
}

// Wait returns when the work has, and panics if the work did.
func (c *Call) Wait() {
	<-c.done
	c.caught.Resume()
}

func (c *Call) hasEnded() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// Each visits all items, at most so many at once, and waits for them.
func Each[T any](items []T, atOnce int, visit func(T)) {
	slots := make(chan struct{}, atOnce)
	calls := make([]*Call, len(items))
	for i, item := range items {
		slots <- struct{}{}
		calls[i] = Go(func() {
			defer func() { <-slots }()
			visit(item)
		})
	}
	// The caller may close what the visits use, so none may still be running when a panic reaches it.
	for _, c := range calls {
		<-c.done
	}
	for _, c := range calls {
		c.Wait()
	}
}

// Panic is a panic that was caught on a goroutine of the library's, where it would have ended the process.
// The caller's goroutine may have a handler for it, as the kubelet's operations do.
type Panic struct{ resume func() }

// Catch runs work, and returns its panic or nil. It logs the stack, which the panic loses on its way to the caller.
func Catch(work func()) (caught *Panic) {
	defer func() {
		if value := recover(); value != nil {
			klog.Background().Error(nil, "Handing a panic to the caller", "panic", value, "stack", string(debug.Stack()))
			caught = &Panic{resume: func() { panic(value) }}
		}
	}()
	work()
	return nil
}

// Resume panics with the same value on this goroutine. On nil it does nothing.
func (p *Panic) Resume() {
	if p != nil {
		p.resume()
	}
}
