// Package ledger lists what this process is doing to mounts, and what it was asked to mount. No mount table shows that.
// The zero value of each list is ready for use.
package ledger

import (
	"context"
	"fmt"
	"sync"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

// Flushes lists unmounts that have not returned. A mount leaves the table before its data is written,
// so the table alone would let a second call report success too early.
type Flushes struct {
	mu      sync.Mutex
	running map[*flush]struct{}
}

type flush struct {
	// resolved and given are two names of one mount point.
	resolved, given string
	done            chan struct{}
}

// Begin lists an unmount until end is called, which may be more than once.
func (f *Flushes) Begin(resolved, given string) (end func()) {
	entry := &flush{resolved: resolved, given: given, done: make(chan struct{})}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.running == nil {
		f.running = map[*flush]struct{}{}
	}
	f.running[entry] = struct{}{}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if _, listed := f.running[entry]; listed {
			delete(f.running, entry)
			close(entry.done)
		}
	}
}

func (f *Flushes) under(path string) *flush {
	f.mu.Lock()
	defer f.mu.Unlock()
	for entry := range f.running {
		if dirfd.Within(entry.resolved, path) || dirfd.Within(entry.given, path) {
			return entry
		}
	}
	return nil
}

// Has reports whether there is an unmount at or under path.
func (f *Flushes) Has(path string) bool { return f.under(path) != nil }

// Wait waits for the unmounts at or under path.
func (f *Flushes) Wait(ctx context.Context, path string) error {
	for entry := f.under(path); entry != nil; entry = f.under(path) {
		select {
		case <-entry.done:
		case <-ctx.Done():
			return fmt.Errorf("%w (%w)", report.ErrPending, context.Cause(ctx))
		}
	}
	return nil
}
