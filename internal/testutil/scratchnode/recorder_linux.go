package scratchnode

import (
	"slices"
	"sync"

	mount "k8s.io/mount-utils"
)

// Recorder wraps a real mounter as a driver would, and notes what it is asked to unmount.
type Recorder struct {
	mount.Interface

	mu    sync.Mutex
	paths []string
}

// Unmount notes the path, and passes it on.
func (r *Recorder) Unmount(path string) error {
	r.mu.Lock()
	r.paths = append(r.paths, path)
	r.mu.Unlock()
	return r.Interface.Unmount(path)
}

// Unmounted returns the paths so far.
func (r *Recorder) Unmounted() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.paths)
}
