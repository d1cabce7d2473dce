// Package unmount is the one unmount loop: it takes everything off a mount point and removes it,
// without taking anybody else's mount, and without hiding that a disk is still in use.
//
// Package decide chooses each step of a removal, and execute_linux.go takes it.
package unmount

import (
	"sync/atomic"
	"time"

	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Delegate unmounts the top layer at a path in some other way than umount2: through a mounter, or umount(8).
type Delegate func(path string) error

// Options adjusts a removal. The zero value uses umount2, and the rules for a persistent volume.
type Options struct {
	// DelegateFor returns the Delegate that must unmount m, or nil if umount2 will do.
	// It is only asked about mounts on the caller's own path: deeper ones have no path that is safe from a race.
	DelegateFor func(m *mounttable.Mount) Delegate
	// Ephemeral allows evicting a busy mount that keeps no device in use.
	Ephemeral bool
	// SubPath marks a subPath's target, from which whatever keeps no device in use goes without a wait.
	SubPath bool
	// Confirmed says that a person has accepted that a silent FUSE daemon loses its last mount at once.
	Confirmed bool
	// Force lets a mount go from under its holders once its server has answered nothing for ForceAfter.
	Force      bool
	ForceAfter time.Duration
	// FollowLink has Remove take the stack off a mount point that the path is a symlink to, before it removes the link.
	FollowLink bool
	Observer   *report.Observer

	// volume is the top of the tree that is being removed, if the mount point lies inside one.
	volume string
	// These belong to one call, and its removals share them. recent is only for a walk.
	releases *diskReleases
	recent   *recentFacts
	progress *progress
}

// progress is what a caller whose deadline has passed can still learn about the removal that it has abandoned.
type progress struct {
	removed        atomic.Int64
	waitsForDaemon atomic.Bool
}

// forInside returns the options for a mount point inside the caller's. A workload can make its path lead elsewhere,
// so the path is not given to the caller's mounter, and no symlink is followed.
func (o Options) forInside() Options {
	o.DelegateFor, o.FollowLink = nil, false
	return o
}
