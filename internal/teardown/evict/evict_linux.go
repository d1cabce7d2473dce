// Package evict removes mounts by removing their mount point.
//
// The kernel refuses to remove a mount point only if the caller's own namespace has a mount on it.
// From an empty namespace the removal succeeds, and drops every mount on that directory entry, with its
// children, in every namespace. Unlike an unmount it propagates to nobody, reaches hidden mounts, and asks
// nothing of the mounted file systems. It is lazy and never says busy, so callers look for holders first.
package evict

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
)

// Remove evicts the mounts on the entry, and removes it. Files beneath the mounts give ENOTEMPTY.
// The entry must not lie inside somebody else's mount: that would remove their directory and their mount.
func Remove(eng *engine.Engine, e dirfd.Entry) error {
	if !eng.MayEvict() {
		return errors.New("eviction is off (UNSTICK_EVICT=off)")
	}
	err := eng.EmptyNamespace.Run(e.Remove)
	if errors.Is(err, unix.EPERM) {
		// The mounts hide the attributes of their mount point.
		if beneath, hidden := Uncovered(e); hidden == nil {
			defer beneath.Close()
			if explained := beneath.Explain(unix.EPERM); errors.Unwrap(explained) != nil {
				return explained
			}
		}
	}
	return err
}

// Rename gives a mount point another name in its directory. The mounts go with it.
func Rename(eng *engine.Engine, e dirfd.Entry, name string) error {
	return eng.EmptyNamespace.Run(func() error { return unix.Renameat(e.Dir, e.Name, e.Dir, name) })
}
