package mounttable

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
)

// Reader is the one source of this process's own mounts. Read and Of say what is true now. Recall and its kin may
// instead say what was seen last, once the kernel has confirmed that it still shows the same mount.
//
// It remembers its last reading of the table, and what this process has mounted and unmounted since.
// Before Linux 6.8, asking about one mount would otherwise cost a pass over all of them.
type Reader struct {
	guard *deadline.Guard

	mu sync.Mutex
	// readings counts the readings that have begun, and table is the last that has ended.
	readings uint64
	table    *Table
	// changes is by mount ID.
	changes map[int]change
	// made holds the mount with which this process last mounted each file system, until a reading lacks it.
	made map[Device]change
	// covered holds, for each mount that was asked about, the mount points that it keeps out of reach.
	// No path leads there to add one, so a mount's list is made once, by the first of a crowd of callers.
	covered map[identity]func() ([]string, error)

	utab atomic.Pointer[utab]
}

// NewReader returns a Reader that remembers nothing yet.
func NewReader(guard *deadline.Guard) *Reader {
	return &Reader{guard: guard, changes: map[int]change{}, made: map[Device]change{}, covered: map[identity]func() ([]string, error){}}
}

// Read returns this process's table, from a read that began after the call. The caller must not change it.
// A thread that is in a namespace of its own has to use ReadFile.
func (r *Reader) Read() (*Table, error) {
	// Each read holds a lock that every unmount needs, so a crowd of callers shares its reads.
	return deadline.Ask(context.Background(), r.guard, "mounttable.Read", "", func() (*Table, error) {
		r.mu.Lock()
		r.readings++
		number := r.readings
		r.mu.Unlock()
		table, err := ReadOwn()
		if err != nil {
			return nil, err
		}
		table.number = number
		r.mu.Lock()
		defer r.mu.Unlock()
		r.table = table
		maps.DeleteFunc(r.changes, func(_ int, c change) bool { return c.reading < number })
		maps.DeleteFunc(r.made, func(_ Device, c change) bool { return c.reading < number && table.ByID(c.mount.ID) == nil })
		return table, nil
	})
}

// errNotListed means that a mount is not in this process's table: it has just gone, or is another namespace's.
var errNotListed = errors.New("the mount is not in this process's mount table")

// Of describes the mount that name leads to, or with an empty name the one that holds dir.
// Where the kernel can answer for one mount it does not read the table, and leaves the options and tags empty.
func (r *Reader) Of(dir int, name string) (*Mount, error) {
	if m, ok := byStatmount(dir, name); ok {
		return m, nil
	}
	id, err := dirfd.MountID(dir, name)
	if err != nil {
		return nil, err
	}
	return r.readOne(id)
}

func (r *Reader) readOne(id int) (*Mount, error) {
	table, err := r.Read()
	if err != nil {
		return nil, err
	}
	return table.lookUp(id)
}

func (t *Table) lookUp(id int) (*Mount, error) {
	if m := t.ByID(id); m != nil {
		return m, nil
	}
	return nil, errNotListed
}

// change is a mount that this process has made on a bare entry, or with a nil mount an ID that means nothing any more.
type change struct {
	mount *Mount
	root  fileID
	// reading is the number of the last reading that had begun by then.
	reading uint64
}

func (r *Reader) note(id int, c change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.reading = r.readings
	r.changes[id] = c
}

// Forget is told of each mount that this process removes, since the next mount may get its ID.
func (r *Reader) Forget(m *Mount) {
	r.note(m.ID, change{})
	r.mu.Lock()
	defer r.mu.Unlock()
	if made := r.made[m.Device].mount; made != nil && made.ID == m.ID {
		delete(r.made, m.Device)
	}
}

func (r *Reader) lastSeen(id int) (c change, changed bool, table *Table) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c, changed = r.changes[id]
	return c, changed, r.table
}

// Recall is Of for the mount on an entry, without a pass over the table if that mount was made on the bare entry by this
// process, or was last seen alone there. A mount that was made here may have a Root that is no path, and no Source.
func (r *Reader) Recall(e dirfd.Entry) (*Mount, error) {
	if m, ok := byStatmount(e.Dir, e.Name); ok {
		return m, nil
	}
	id, err := dirfd.MountID(e.Dir, e.Name)
	if err != nil {
		return nil, err
	}
	c, changed, table := r.lastSeen(id)
	m := c.mount
	if !changed && table != nil {
		if m = table.ByID(id); m != nil && len(table.Children(m)) > 0 {
			m = nil
		}
	}
	if m != nil && m.ParentID == e.DirMount && m.Point == e.Path {
		if now, ok := m.stillShows(e.Dir, e.Name); ok && (!changed || now == c.root) {
			return m, nil
		}
	}
	return r.readOne(id)
}

// RecallAround returns the mount in which a path lies, from the last table if that still has it. The path has its
// symlinks resolved.
func (r *Reader) RecallAround(path string) (*Mount, error) {
	if m, ok := byStatmount(unix.AT_FDCWD, path); ok {
		return m, nil
	}
	id, err := dirfd.MountID(unix.AT_FDCWD, path)
	if err != nil {
		return nil, err
	}
	table, err := r.tableThatLists(id, unix.AT_FDCWD, path, path)
	if err != nil {
		return nil, err
	}
	return table.lookUp(id)
}

// tableThatLists returns the last table if that has the mount in which name lies, at or above path, and otherwise a new one.
func (r *Reader) tableThatLists(id, dir int, name, path string) (*Table, error) {
	if _, changed, table := r.lastSeen(id); !changed && table != nil {
		if m := table.ByID(id); m != nil && dirfd.Within(path, m.Point) {
			if _, ok := m.stillShows(dir, name); ok {
				return table, nil
			}
		}
	}
	return r.Read()
}

type fileID struct {
	device Device
	inode  uint64
}

// stillShows reports whether name is on m's file system. The ID alone says little, since it is reused at once.
func (m *Mount) stillShows(dir int, name string) (fileID, bool) {
	// Of the network file systems, only NFS answers from its cache on every kernel.
	if m.IsNetwork() && m.Type != "nfs" && m.Type != "nfs4" {
		return fileID{}, false
	}
	now, err := identify(dir, name)
	// The stand-in for a chroot's root has no number.
	return now, err == nil && (m.hasDevice(now.device) || m.Type == "")
}

// IsFileSystemOf reports whether the open file is on m's file system.
func (m *Mount) IsFileSystemOf(fd int) bool {
	now, err := identify(fd, "")
	return err == nil && m.hasDevice(now.device)
}

// hasDevice takes the number that stat gives. Each subvolume of btrfs has one of its own.
func (m *Mount) hasDevice(device Device) bool {
	return device == m.Device || m.Type == "btrfs" && device.Major == 0
}

func identify(dir int, name string) (fileID, error) {
	// An empty mask is the only one that another user's FUSE mount answers.
	var st unix.Statx_t
	err := unix.Statx(dir, name, dirfd.CachedOnly|unix.AT_SYMLINK_NOFOLLOW, 0, &st)
	return fileID{Device{Major: st.Dev_major, Minor: st.Dev_minor}, st.Ino}, err
}
