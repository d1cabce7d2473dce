package rmtree

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/report"
)

const (
	// Down to this depth, each listing is followed by a check that the directory is still under the top.
	// Deeper ones are checked against their parent only, which keeps the walk linear.
	anchoredDepth = 32
	// Subtrees down to this depth are handed to spare workers.
	sharedDepth = 6
)

// level is a directory on the way from the top to where a walker is.
type level struct {
	name     string
	identity at.Identity
	// subdirs were listed and not yet entered. resume is where the listing goes on, unless it has ended.
	subdirs []string
	resume  int64
	listed  bool
	workers *sync.WaitGroup
}

// walker deletes one subtree, depth first. It holds only the directory that it is in, and climbs back by "..".
type walker struct {
	*deletion
	// levels starts at the top of the whole tree. Those above this walker's subtree only serve as landmarks.
	levels  []level
	dir     int
	waiting int
	listing listing
}

func newWalker(d *deletion, above []level) *walker {
	w := &walker{deletion: d, dir: -1}
	for _, l := range above {
		w.levels = append(w.levels, level{name: l.name, identity: l.identity})
	}
	return w
}

// removeEntry makes one pass over the subtree at e, and reports whether it is gone.
func (w *walker) removeEntry(e at.Entry) bool {
	base := len(w.levels)
	if result := w.descend(e.Dir, e.Name); result != enter {
		return result == removed
	}
	defer func() {
		for _, l := range w.levels[base:] {
			l.wait()
		}
		at.Close(w.dir)
	}()
	for w.ctx.Err() == nil {
		here := &w.levels[len(w.levels)-1]
		switch {
		case len(here.subdirs) > 0:
			name := here.subdirs[0]
			here.subdirs = here.subdirs[1:]
			w.waiting--
			if len(here.subdirs) == 0 || !w.handOver(name) {
				w.descend(w.dir, name)
			}
		case !here.listed:
			if !w.removeBatch() {
				return false
			}
		default:
			here.wait()
			name := here.name
			if len(w.levels) == base+1 {
				w.levels = w.levels[:base]
				return w.unlink(e.Dir, name, unix.AT_REMOVEDIR) == removed
			}
			if !w.climb() {
				return false
			}
			w.unlink(w.dir, name, unix.AT_REMOVEDIR)
		}
	}
	return false
}

func (l level) wait() {
	if l.workers != nil {
		l.workers.Wait()
	}
}

// descend makes name the current directory and returns enter, or else deals with the entry where it is.
func (w *walker) descend(dir int, name string) outcome {
	fd, err := at.OpenDir(dir, name)
	if errors.Is(err, unix.EXDEV) {
		if result := w.unmount(w.entry(dir, name)); result != enter {
			return result
		}
		if fd, err = at.OpenDir(dir, name); errors.Is(err, unix.EXDEV) {
			return kept // mounted again; the next round sees it
		}
	}
	switch {
	case errors.Is(err, unix.ENOENT):
		return removed
	case errors.Is(err, unix.ENOTDIR):
		if w.unlink(dir, name, 0) == removed {
			return removed
		}
		return kept
	case err != nil:
		// A directory that cannot be opened may be empty, or a mount point that gives errors.
		result := w.unlink(dir, name, unix.AT_REMOVEDIR)
		if result == removed {
			return removed
		}
		w.fail(report.PathError("open", w.entry(dir, name).Path, err))
		return kept
	}
	info, err := at.Stat(fd, "")
	if err != nil {
		at.Close(fd)
		w.fail(report.PathError("stat", w.entry(dir, name).Path, err))
		return kept
	}
	w.moveTo(fd)
	w.levels = append(w.levels, level{name: name, identity: info.Identity})
	return enter
}

func (w *walker) moveTo(fd int) {
	if w.dir >= 0 {
		at.Close(w.dir)
	}
	w.dir = fd
}

// climb goes up one level. It reports false if the directory has been moved, so that ".." is somewhere else.
func (w *walker) climb() bool {
	fd, ok := w.openAncestor(1)
	if ok {
		w.moveTo(fd)
		w.levels = w.levels[:len(w.levels)-1]
	}
	return ok
}

func (w *walker) openAncestor(up int) (fd int, ok bool) {
	fd, err := at.OpenDir(w.dir, strings.Repeat("../", up-1)+"..")
	if err != nil {
		// These mean that the tree has changed, and the next round starts from the top.
		if !errors.Is(err, unix.EXDEV) && !errors.Is(err, unix.ENOENT) {
			w.fail(report.PathError("open", w.entry(w.dir, "..").Path, err))
		}
		return -1, false
	}
	if info, err := at.Stat(fd, ""); err != nil || info.Identity != w.levels[len(w.levels)-1-up].identity {
		at.Close(fd)
		return -1, false
	}
	return fd, true
}

// stillInside reports whether the current directory is where the walk found it.
func (w *walker) stillInside() bool {
	up := len(w.levels) - 1
	anchored := up <= anchoredDepth
	if !anchored {
		up = 1
	}
	if up > 0 {
		fd, ok := w.openAncestor(up)
		if !ok {
			return false
		}
		at.Close(fd)
	}
	if !anchored {
		return true
	}
	top, err := at.Stat(w.top.Dir, w.top.Name)
	return err == nil && top.Identity == w.levels[0].identity
}

// removeBatch lists a part of the current directory, removes its files and queues its directories.
// It reports false if the directory has left the tree: what it now holds may be somebody else's.
func (w *walker) removeBatch() bool {
	here := &w.levels[len(w.levels)-1]
	batch, err := w.listing.read(w.dir, here.resume, maxWaitingDirs-w.waiting)
	here.resume, here.listed = batch.resume, batch.last || err != nil
	// A directory that somebody else has removed gives ENOENT.
	if err != nil && !errors.Is(err, unix.ENOENT) {
		w.fail(report.PathError("list", w.entry(w.dir, "").Path, err))
	}
	if len(batch.entries) > 0 && !w.stillInside() {
		return false
	}
	for i, entry := range batch.entries {
		if i%256 == 0 && w.ctx.Err() != nil {
			return false
		}
		name := w.listing.name(entry)
		if entry.isDir || w.unlink(w.dir, name, 0) == enter {
			here.subdirs = append(here.subdirs, name)
			w.waiting++
		}
	}
	return true
}

// unlink tries instead of checking first. A mount point cannot be unlinked, and says so with EBUSY.
func (w *walker) unlink(dir int, name string, flags int) outcome {
	err := at.Unlink(dir, name, flags)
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
	case errors.Is(err, unix.EBUSY):
		return w.unmount(w.entry(dir, name))
	}
	e := w.entry(dir, name)
	// A read-only or immutable directory refuses before it says busy, and its mounts must still go.
	if _, mounted, _ := e.Mounted(); mounted {
		return w.unmount(e)
	}
	w.fail(report.PathError("remove", e.Path, explain(e, err)))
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
	dir, err := at.Dup(w.dir)
	if err != nil {
		<-w.spareWorkers
		return false
	}
	here := &w.levels[len(w.levels)-1]
	if here.workers == nil {
		here.workers = new(sync.WaitGroup)
	}
	workers, worker := here.workers, newWalker(w.deletion, w.levels)
	workers.Add(1)
	go func() {
		defer workers.Done()
		defer func() { <-worker.spareWorkers }()
		defer at.Close(dir)
		worker.removeEntry(at.Entry{Dir: dir, Name: name})
	}()
	return true
}

// entry describes a name in the deepest level. Paths are built only here, for mounts and for errors.
func (w *walker) entry(dir int, name string) at.Entry {
	parent, _ := at.Split(w.top.Path)
	names := make([]string, 0, len(w.levels)+1)
	for _, l := range w.levels {
		names = append(names, l.name)
	}
	names = slices.DeleteFunc(append(names, name), func(name string) bool { return name == "" })
	return at.Entry{Dir: dir, Name: name, Path: at.Join(parent, strings.Join(names, "/")), DirMount: w.top.DirMount}
}
