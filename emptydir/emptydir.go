// Package emptydir tears down a pod's ephemeral volumes: emptyDirs on disk, in memory and on huge pages,
// and the secret, configMap, projected and downward API volumes that are built on them.
package emptydir

import (
	"context"

	"github.com/unstick/unstick/mountutil"
)

// Option adjusts TearDown.
type Option func(*options)

type options struct {
	mounter mountutil.Interface
	observe func(mountutil.Event)
}

// WithMounter has a mount on the directory itself unmounted through mounter. Mounts further down are always
// unmounted by descriptor, because a workload can make their paths lead elsewhere.
func WithMounter(mounter mountutil.Interface) Option {
	return func(o *options) { o.mounter = mounter }
}

// WithObserver has observe told of each mount that is removed, and of a long deletion's progress:
// one event at a time, and none after TearDown has returned.
func WithObserver(observe func(mountutil.Event)) Option {
	return func(o *options) { o.observe = observe }
}

// TearDown deletes dir and all that is in it. It is for a pod's own storage only, never for a persistent volume.
//
// It deletes nothing through a mount and follows no symlink. Each mount, also one on dir itself, is taken off
// unseen, and the walk goes on with what was underneath. What it cannot remove it reports, after removing the rest;
// a disk that is in use gives a *mountutil.BusyError. After nil, the kernel lists no mount at or under dir, and dir
// does not exist. If ctx has no deadline, each unmount has 30 s, and the deletion as long as it makes progress.
func TearDown(ctx context.Context, dir string, opts ...Option) error {
	var chosen options
	for _, opt := range opts {
		opt(&chosen)
	}
	return tearDown(ctx, dir, chosen)
}
