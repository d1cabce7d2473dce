package deadline

import (
	"runtime/debug"

	"k8s.io/klog/v2"
)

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
