package unmount

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

// flushing lists the unmounts of this process that have not returned. A mount leaves the table
// before its data is written, so the table alone would let a second call report success too early.
var flushing flushes

// awaitFlushes waits for all unmounts at or under path, also those that Layer began.
func awaitFlushes(ctx context.Context, path string) error {
	return cmp.Or(flushing.wait(ctx, path), layerFlushing.wait(ctx, path))
}

func isFlushing(path string) bool {
	return flushing.under(path) != nil || layerFlushing.under(path) != nil
}

type flushes struct {
	delegations deadline.Group[struct{}]

	mu      sync.Mutex
	running map[*flush]struct{}
}

type flush struct {
	// resolved and given are two names of one mount point.
	resolved, given string
	done            chan struct{}
}

// begin lists an unmount until end is called, which may be more than once.
func (f *flushes) begin(resolved, given string) (end func()) {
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

func (f *flushes) under(path string) *flush {
	f.mu.Lock()
	defer f.mu.Unlock()
	for entry := range f.running {
		if dirfd.Within(entry.resolved, path) || dirfd.Within(entry.given, path) {
			return entry
		}
	}
	return nil
}

// wait waits for the unmounts at or under path.
func (f *flushes) wait(ctx context.Context, path string) error {
	for entry := f.under(path); entry != nil; entry = f.under(path) {
		select {
		case <-entry.done:
		case <-ctx.Done():
			return fmt.Errorf("%w (%w)", report.ErrPending, context.Cause(ctx))
		}
	}
	return nil
}
