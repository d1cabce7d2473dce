package report

import (
	"sync"

	"github.com/unstick/unstick/internal/sys/deadline"
)

// EventKind says what an Event is about. More kinds may be added.
type EventKind string

// The kinds of Event.
const (
	Unmounted EventKind = "unmounted"
	Evicted   EventKind = "evicted"
	Aborted   EventKind = "aborted"
	Progress  EventKind = "progress"
)

// Event is a step of a teardown. It is public as mountutil.Event, which describes the fields.
type Event struct {
	Kind    EventKind
	Path    string
	FSType  string
	Removed int64
}

// Observer passes events to a caller's function: one at a time, and none after Stop,
// although they come from several goroutines that can outlive the call. A nil Observer drops them.
type Observer struct {
	mu      sync.Mutex
	observe func(Event)
	caught  *deadline.Panic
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
	if o.observe != nil && o.caught == nil {
		o.caught = deadline.Catch(func() { o.observe(event) })
	}
}

// Stop drops all later events. It is for the caller's goroutine, and panics there if the caller's function has.
func (o *Observer) Stop() {
	if o == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.observe = nil
	o.caught.Resume()
}
