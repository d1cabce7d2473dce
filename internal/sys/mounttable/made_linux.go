package mounttable

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
)

// NoteMade is told that this process has just mounted a file system on target, other than by a bind.
// If that cannot be noted, the mount counts as somebody else's, which only makes its removal more careful.
func (r *Reader) NoteMade(target string) {
	m, known := byStatmount(unix.AT_FDCWD, target)
	if !known {
		point, err := dirfd.Follow(target)
		if err != nil {
			return
		}
		id, err := dirfd.MountID(unix.AT_FDCWD, point)
		if err != nil {
			return
		}
		root, err := identify(unix.AT_FDCWD, point)
		if err != nil {
			return
		}
		m = &Mount{ID: id, Device: root.device, Point: point}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.made[m.Device] = change{mount: m, reading: r.readings}
}

// MadeHere reports whether NoteMade was told of m.
func (r *Reader) MadeHere(m *Mount) bool {
	made := r.madeOf(m.Device)
	return made != nil && made.ID == m.ID && made.Point == m.Point
}

func (r *Reader) madeOf(device Device) *Mount {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.made[device].mount
}

// The last table may be so old that none of its mounts of a disk is left, and then a new read is cheaper than a look at each.
const mountsTried = 4

// KnowsAnotherMount reports whether the disk has a mount other than those at or under the entry. It reads no table,
// and goes by what the Reader remembers and the kernel confirms. So false only means that none is known.
func (r *Reader) KnowsAnotherMount(e dirfd.Entry, disk Device) bool {
	isAnother := func(m *Mount) bool { return !dirfd.Within(m.Point, e.Path) && m.isStillAtItsPath() }
	if made := r.madeOf(disk); made != nil && isAnother(made) {
		return true
	}
	_, _, table := r.lastSeen(0)
	if table == nil || table.ByID(e.DirMount) == nil {
		return false
	}
	own, mounts := table.ByID(e.DirMount).PlaceOf(e.Path), table.Of(disk)
	return slices.ContainsFunc(mounts[:min(len(mounts), mountsTried)], func(m *Mount) bool {
		// A second view of the entry goes with it, and a way through a server could block.
		place, _ := table.PlaceUnder(m)
		return !own.Contains(place) && !slices.ContainsFunc(table.Above(m), (*Mount).HasServer) && isAnother(m)
	})
}

// isStillAtItsPath reports whether the mount point of m still leads to its file system.
func (m *Mount) isStillAtItsPath() bool {
	now, err := identify(unix.AT_FDCWD, m.Point)
	switch {
	case err != nil, !m.hasDevice(now.device):
		return false
	case now.device == m.Device:
		return true
	}
	// Each subvolume of btrfs has a number of its own, which does not say whose it is.
	id, err := dirfd.MountID(unix.AT_FDCWD, m.Point)
	return err == nil && id == m.ID
}
