package rmtree

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
)

// Subtrees down to this depth are handed to spare workers.
const sharedDepth = 6

// walker deletes one subtree, depth first. It makes a single pass. Remove starts a new walker from the top, in what it
// calls a round, for as long as something is left and may still go.
type walker struct {
	*deletion
	trail
	// waiting counts the directories that it has listed and not yet entered. A limit on them bounds its memory.
	waiting int
	listing listing
}

// newWalker returns a walker that starts in the directory whose descriptor is base. above leads from the top of the
// whole tree down to base. The walker keeps those levels only to build paths and to check that it is still in the tree.
func newWalker(d *deletion, base int, above []level) *walker {
	w := &walker{deletion: d, trail: trail{base: base, landmarks: len(above)}}
	for _, l := range above {
		w.levels = append(w.levels, level{name: l.name, identity: l.identity, fd: closed})
	}
	return w
}

// remove makes one pass over the subtree with that name in the base directory, and reports whether it is gone.
func (w *walker) remove(name string) bool {
	defer func() {
		for w.depth() > 0 {
			w.pop()
		}
	}()
	result := w.descend(name)
	for w.depth() > 0 && w.ctx.Err() == nil {
		var err error
		switch here := w.here(); {
		case len(here.subdirs) > 0:
			name := here.subdirs[0]
			here.subdirs = here.subdirs[1:]
			w.waiting--
			// The walker keeps the last subdirectory for itself, or it would only wait for the worker.
			if len(here.subdirs) == 0 || !w.handOver(name) {
				w.descend(name)
			}
		case !here.listed:
			err = w.removeBatch()
		default:
			// This directory is done, so go up and remove it. The parent may have been closed to save descriptors.
			name := here.name
			w.pop()
			if err = w.reopen(); err == nil {
				result = w.unlink(name, unix.AT_REMOVEDIR)
			}
		}
		if err != nil {
			// A directory that somebody has moved is no failure, since the next round starts from the top.
			// A context that has ended is reported by Remove.
			if !errors.Is(err, errMoved) && w.ctx.Err() == nil {
				w.failAt("open", "", err)
			}
			return false
		}
	}
	return w.depth() == 0 && result == removed
}

func (w *walker) failAt(op, name string, err error) {
	w.fail(report.PathError(op, w.entry(w.top, name).Path, err))
}

// descend makes name the current directory and returns enter. If name is a mount point, it is unmounted first.
// If it cannot be entered, descend tries to remove it, and returns removed or kept.
func (w *walker) descend(name string) outcome {
	fd, err := dirfd.OpenDir(w.dir(), name)
	if errors.Is(err, unix.EXDEV) {
		if result := w.unmount(w.entry(w.top, name)); result != enter {
			return result
		}
		if fd, err = dirfd.OpenDir(w.dir(), name); errors.Is(err, unix.EXDEV) {
			return kept // mounted again; the next round sees it
		}
	}
	switch {
	case errors.Is(err, unix.ENOENT):
		return removed
	case errors.Is(err, unix.ENOTDIR):
		if w.unlink(name, 0) == removed {
			return removed
		}
		return kept
	case err != nil:
		// A directory that cannot be opened may be empty, or a mount point that gives errors.
		if w.unlink(name, unix.AT_REMOVEDIR) == removed {
			return removed
		}
		w.failAt("open", name, err)
		return kept
	}
	info, err := dirfd.Stat(fd, "")
	if err != nil {
		dirfd.Close(fd)
		w.failAt("stat", name, err)
		return kept
	}
	w.push(name, fd, info.Identity)
	return enter
}

// removeBatch lists a part of the current directory, removes its files and queues its directories.
// It removes nothing if the directory has left the tree: what it now holds may be somebody else's.
func (w *walker) removeBatch() error {
	here := w.here()
	batch, err := w.listing.read(here.fd, here.resume, maxWaitingDirs-w.waiting)
	w.Listings.Add(1)
	here.resume, here.listed = batch.resume, batch.last || err != nil
	// A directory that somebody else has removed gives ENOENT.
	if err != nil && !errors.Is(err, unix.ENOENT) {
		w.failAt("list", "", err)
	}
	if len(batch.entries) == 0 {
		return nil
	}
	if err := w.checkInside(w.top); err != nil {
		return err
	}
	for i, entry := range batch.entries {
		if i%256 == 0 && w.ctx.Err() != nil {
			return w.ctx.Err()
		}
		name := w.listing.name(entry)
		if entry.isDir || w.unlink(name, 0) == enter {
			here.subdirs = append(here.subdirs, name)
			w.waiting++
		}
	}
	return nil
}

// unlink removes an entry of the current directory without looking at it first, and learns from the error what it is.
// A mount point gives EBUSY, and is unmounted. For a directory that has to be emptied first, unlink returns enter.
func (w *walker) unlink(name string, flags int) outcome {
	err := dirfd.Unlink(w.dir(), name, flags)
	switch {
	case err == nil:
		w.Removed.Add(1)
		return removed
	case errors.Is(err, unix.ENOENT):
		return removed
	case errors.Is(err, unix.EISDIR):
		return enter
	case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.ENOTDIR):
		// Either what is inside has been reported, or the entry has changed and the next round sees it.
		return kept
	}
	e := w.entry(w.top, name)
	// A read-only or immutable directory refuses before it says busy, and its mounts must still go.
	if _, mounted, _ := e.Mounted(); mounted || errors.Is(err, unix.EBUSY) {
		return w.unmount(e)
	}
	w.fail(report.PathError("remove", e.Path, e.Explain(err)))
	return kept
}

// handOver gives a subdirectory to a spare worker, if there is one.
func (w *walker) handOver(name string) bool {
	if len(w.levels) > sharedDepth {
		return false
	}
	select {
	case w.spareWorkers <- struct{}{}:
	default:
		return false
	}
	dir, err := dirfd.Dup(w.dir())
	if err != nil {
		<-w.spareWorkers
		return false
	}
	if w.here().workers == nil {
		w.here().workers = new(sync.WaitGroup)
	}
	workers, worker := w.here().workers, newWalker(w.deletion, dir, w.levels)
	workers.Add(1)
	go func() {
		defer workers.Done()
		defer func() { <-worker.spareWorkers }()
		defer dirfd.Close(dir)
		if caught := deadline.Catch(func() { worker.remove(name) }); caught != nil {
			worker.caught.Store(caught)
		}
	}()
	return true
}
