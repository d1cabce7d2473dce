package mountutil

import (
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
)

// Event is a step of a teardown.
//
//	type Event struct {
//		// Kind says what happened.
//		Kind EventKind
//		// Path is the mount point or, for EventProgress, the top of the tree that is being deleted.
//		Path string
//		// FSType is the type of the mounted file system. It is empty for EventProgress.
//		FSType string
//		// Removed counts the files and directories deleted so far. It is only set for EventProgress.
//		Removed int64
//	}
type Event = report.Event

// EventKind says what an Event is about. More kinds may be added.
type EventKind = report.EventKind

// The kinds of Event.
const (
	// EventUnmounted is a plain unmount.
	EventUnmounted = report.Unmounted
	// EventEvicted is a mount that went with its mount point.
	EventEvicted = report.Evicted
	// EventAborted is a hung mount whose connection a plan has cut by force.
	EventAborted = report.Aborted
	// EventProgress comes about once a second during a long deletion.
	EventProgress = report.Progress
)

// Health is how a mount answered Probe. More values may be added.
type Health = report.Health

// The values of Health.
const (
	// NotMounted means that the path is no mount point, or does not exist.
	NotMounted = report.NotMounted
	// Healthy means that the file system answered.
	Healthy = report.Healthy
	// Dead means that it answered with an error, which may pass, or that it is a bind of a deleted directory.
	Dead = report.Dead
	// Hung means that it answered no kind of question in time.
	Hung = report.Hung
	// Unknown means that it could not be asked, as with another user's FUSE mount or a hidden mount.
	Unknown = report.Unknown
)

// CleanupOption adjusts Cleanup.
type CleanupOption func(*cleanupOptions)

type cleanupOptions struct {
	force   bool
	observe func(Event)
}

// WithForce lets Cleanup detach a FUSE or network mount from under its holders, and take a FUSE daemon's last mount,
// once the server has answered nothing for 10 s. A deadline shortens that to a third of the time that is left, but to no
// less than 2 s. It never forces a disk, or a server that answers.
//
// The connection is not cut, so the holders' writes arrive if the server comes back, unless the caller stops its daemon.
// A process that is blocked in the mount stays blocked. Abort frees such a process.
func WithForce() CleanupOption { return func(o *cleanupOptions) { o.force = true } }

// WithObserver has observe told of each mount that is removed: one at a time, and never after Cleanup has returned.
func WithObserver(observe func(Event)) CleanupOption {
	return func(o *cleanupOptions) { o.observe = observe }
}

// EvictionEnabled reports whether mounts that a plain unmount cannot safely take may be evicted.
// UNSTICK_EVICT=off in the environment turns that off.
func EvictionEnabled() bool { return engine.Default().MayEvict() }
