package rmtree

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
)

// level is a directory on the way from the top to where a walker is.
type level struct {
	name     string
	identity dirfd.Identity
	// fd is closed unless the level is near, or a checkpoint.
	fd int
	// subdirs were listed and not yet entered. resume is where the listing goes on, unless it has ended.
	subdirs []string
	resume  int64
	listed  bool
	workers *sync.WaitGroup
}

const closed = -1

// trail is a walker's way down. It never climbs by "..", which leads elsewhere once a directory has been moved, and
// on a bind mount takes time in proportion to the depth. It goes down again from a checkpoint instead. Those thin
// out with distance, one for each power of two, so n levels need log n descriptors and n log n opens.
type trail struct {
	// levels starts at the top of the whole tree.
	levels []level
	// landmarks counts the first levels, which are other walkers'. This one knows their names and never opens them.
	landmarks int
	// base is a descriptor of the directory that holds the first of this walker's own levels.
	base int
}

func (t *trail) here() *level { return &t.levels[len(t.levels)-1] }

func (t *trail) depth() int { return len(t.levels) - t.landmarks }

// dir returns the current directory.
func (t *trail) dir() int {
	if t.depth() == 0 {
		return t.base
	}
	return t.here().fd
}

func (t *trail) push(name string, fd int, identity dirfd.Identity) {
	t.levels = append(t.levels, level{name: name, identity: identity, fd: fd})
	t.thin(t.depth())
}

// thin closes the level that reaching a depth puts out of range: twice the power of two that divides its own depth.
func (t *trail) thin(depth int) {
	for power := 1; 2*power < depth; power *= 2 {
		if behind := depth - 2*power; behind&-behind == power {
			t.levels[t.landmarks+behind-1].close()
		}
	}
}

func (l *level) close() {
	if l.fd != closed {
		dirfd.Close(l.fd)
		l.fd = closed
	}
}

var errMoved = errors.New("a directory has been moved")

// pop goes up one level, once its workers have ended.
func (t *trail) pop() {
	if t.here().workers != nil {
		t.here().workers.Wait()
	}
	t.here().close()
	t.levels = t.levels[:len(t.levels)-1]
}

// reopen makes sure that the current directory is open.
func (t *trail) reopen() error {
	own := t.levels[t.landmarks:]
	first, from := len(own), t.base
	for first > 0 && own[first-1].fd == closed {
		first--
	}
	if first > 0 {
		from = own[first-1].fd
	}
	for i := first; i < len(own); i++ {
		fd, err := openSame(from, own[i].name, own[i].identity)
		if err != nil {
			return err
		}
		own[i].fd, from = fd, fd
		t.thin(i + 1)
	}
	return nil
}

func openSame(dir int, path string, identity dirfd.Identity) (int, error) {
	fd, err := dirfd.OpenDir(dir, path)
	if errors.Is(err, unix.EXDEV) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return closed, errMoved
	}
	if err != nil {
		return closed, err
	}
	if info, err := dirfd.Stat(fd, ""); err != nil || info.Identity != identity {
		dirfd.Close(fd)
		return closed, errMoved
	}
	return fd, nil
}

// Down to this depth, each listing is followed by a check that the directory is still under the top.
// Checking deeper ones too would make the walk quadratic.
const checkedDepth = 32

// checkInside returns errMoved if the current directory is no longer where the walk found it.
func (t *trail) checkInside(top dirfd.Entry) error {
	up := len(t.levels) - 1
	if up > checkedDepth {
		return nil
	}
	if up > 0 {
		fd, err := openSame(t.dir(), strings.Repeat("../", up-1)+"..", t.levels[0].identity)
		if err != nil {
			return err
		}
		dirfd.Close(fd)
	}
	if info, err := dirfd.Stat(top.Dir, top.Name); err != nil || info.Identity != t.levels[0].identity {
		return errMoved
	}
	return nil
}

// entry describes a name in the current directory. Paths are built only here, for mounts and for errors.
func (t *trail) entry(top dirfd.Entry, name string) dirfd.Entry {
	parent, _ := dirfd.Split(top.Path)
	names := make([]string, 0, len(t.levels)+1)
	for _, l := range t.levels {
		names = append(names, l.name)
	}
	names = slices.DeleteFunc(append(names, name), func(name string) bool { return name == "" })
	return dirfd.Entry{Dir: t.dir(), Name: name, Path: dirfd.Join(parent, strings.Join(names, "/")), DirMount: top.DirMount}
}
