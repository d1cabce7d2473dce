package report

import "sync"

// EventKind says what an Event is about. More kinds may be added.
type EventKind string

// The kinds of Event.
const (
	Unmounted EventKind = "unmounted"
	Evicted   EventKind = "evicted"
	Aborted   EventKind = "aborted"
	Progress  EventKind = "progress"
)

// Event is a step of a teardown.
type Event struct {
	Kind EventKind
	// Path is the mount point or, for Progress, the top of the tree that is being deleted.
	Path string
	// FSType is the type of the mounted file system. It is empty for Progress.
	FSType string
	// Removed counts the files and directories deleted so far. It is only set for Progress.
	Removed int64
}

// Observer passes events to a caller's function: one at a time, and none after Stop,
// although they come from several goroutines that can outlive the call. A nil Observer drops them.
type Observer struct {
	mu      sync.Mutex
	observe func(Event)
}

// NewObserver returns an Observer for observe, which may be nil.
func NewObserver(observe func(Event)) *Observer {
	if observe == nil {
		return nil
	}
	return &Observer{observe: observe}
}

// Tell passes on one event.
func (o *Observer) Tell(event Event) {
	if o == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.observe != nil {
		o.observe(event)
	}
}

// Stop drops all later events.
func (o *Observer) Stop() {
	if o == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.observe = nil
}
