package survey

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/internal/teardown/unmount"
)

// Area reads the pods or the plugins directory, by absolute paths within it.
// It follows no symlink and enters no volume, so none can make it wait.
type Area struct {
	dirfd.Dir
	node *Node
	// missing is for a directory that the kubelet has not made yet, or that somebody has deleted.
	missing bool
}

var (
	// ErrCovered means that a mount hides a path.
	ErrCovered = errors.New("a mount covers it")
	// ErrChanged means that a mount is not the one that the survey saw.
	ErrChanged = errors.New("the mounts have changed since the scan; run this again")

	errNotRegular = errors.New("it is not a regular file")
)

// Absent reports whether err says that a path does not exist.
func Absent(err error) bool { return errors.Is(err, unix.ENOENT) }

// Open opens PodsDir or PluginsDir again. The caller closes the result.
func (n *Node) Open(dir string) (Area, error) {
	opened, err := dirfd.OpenRoot(dir)
	if Absent(err) {
		return Area{Dir: dirfd.Dir{Path: dir}, node: n, missing: true}, nil
	}
	return Area{Dir: opened, node: n}, report.PathError("open", dir, err)
}

// Close closes the area.
func (a Area) Close() {
	if !a.missing {
		a.Dir.Close()
	}
}

// Enter opens a directory. It enters no mount but a volume's own tmpfs or a SelfBind, as the survey saw them.
func (n *Node) Enter(e dirfd.Entry) (dirfd.Dir, error) {
	dir, err := e.Enter()
	if !errors.Is(err, unix.EXDEV) {
		return dir, err
	}
	p := n.Points[e.Path]
	if p == nil || !p.Own && !p.SelfBind {
		return dirfd.Dir{}, ErrCovered
	}
	fd, err := dirfd.StepInto(e.Dir, e.Name)
	if err != nil {
		return dirfd.Dir{}, err
	}
	// An ID is reused at once, so the file system has to agree too.
	m, err := n.eng.Mounts.Of(fd, "")
	if err != nil || !m.Shows(p.Top()) || p.Own && m.ID != p.Top().ID {
		dirfd.Close(fd)
		return dirfd.Dir{}, ErrChanged
	}
	return dirfd.Dir{FD: fd, Path: e.Path, Mount: m.ID}, nil
}

func (a Area) openDir(dir string) (dirfd.Dir, error) {
	if a.missing {
		return dirfd.Dir{}, unix.ENOENT
	}
	fd, err := dirfd.OpenDir(a.FD, "."+strings.TrimPrefix(dir, a.Path))
	if errors.Is(err, unix.EXDEV) {
		return a.openPastSelfBind(dir)
	}
	return dirfd.Dir{FD: fd, Path: dir, Mount: a.Mount}, err
}

// openPastSelfBind starts from the innermost SelfBind on the way to dir.
func (a Area) openPastSelfBind(dir string) (dirfd.Dir, error) {
	for above := dir; len(above) > len(a.Path); above, _ = dirfd.Split(above) {
		p := a.node.Points[above]
		if p == nil || !p.SelfBind {
			continue
		}
		parentPath, name := dirfd.Split(above)
		parent, err := a.openDir(parentPath)
		if err != nil {
			return dirfd.Dir{}, err
		}
		defer parent.Close()
		fd, err := dirfd.StepInto(parent.FD, name)
		if err != nil {
			return dirfd.Dir{}, err
		}
		defer dirfd.Close(fd)
		// Only the ID, which costs no read of the table. A step that changes something asks for more.
		id, err := dirfd.MountID(fd, "")
		if err != nil || id != p.Top().ID {
			return dirfd.Dir{}, ErrChanged
		}
		inner, err := dirfd.OpenDir(fd, "."+strings.TrimPrefix(dir, above))
		if errors.Is(err, unix.EXDEV) {
			break
		}
		return dirfd.Dir{FD: inner, Path: dir, Mount: id}, err
	}
	return dirfd.Dir{}, ErrCovered
}

// List gives no error for a directory that does not exist.
func (a Area) List(dir string) ([]string, error) {
	names, err := a.names(dir, -1)
	if Absent(err) {
		return nil, nil
	}
	slices.Sort(names)
	return names, err
}

// hasEntries reads no more than one name, however many files a container has left in the directory.
func (a Area) hasEntries(dir string) (bool, error) {
	names, err := a.names(dir, 1)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return len(names) > 0, err
}

func (a Area) holdsOnlyDirectories(dir string) (only bool) {
	return a.inDir(dir, func(e dirfd.Entry) error { only = unmount.HoldsOnlyDirectories(e); return nil }) == nil && only
}

func (a Area) names(dir string, most int) ([]string, error) {
	d, err := a.openDir(dir)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(d.FD), dir)
	defer file.Close()
	return file.Readdirnames(most)
}

// inDir calls visit with the entry at file, unless something is mounted on it.
func (a Area) inDir(file string, visit func(dirfd.Entry) error) error {
	dir, name := dirfd.Split(file)
	d, err := a.openDir(dir)
	if err != nil {
		return err
	}
	defer d.Close()
	e := d.Entry(name)
	if _, mounted, err := e.Mounted(); err != nil {
		return err
	} else if mounted {
		return ErrCovered
	}
	return visit(e)
}

// Lstat gives ErrCovered for a mount point.
func (a Area) Lstat(file string) (st unix.Stat_t, err error) {
	err = a.inDir(file, func(e dirfd.Entry) error { return unix.Fstatat(e.Dir, e.Name, &st, unix.AT_SYMLINK_NOFOLLOW) })
	return st, err
}

// read returns at most limit bytes of a regular file.
func (a Area) read(file string, limit int64) (content []byte, err error) {
	err = a.inDir(file, func(e dirfd.Entry) error {
		if info, err := dirfd.Stat(e.Dir, e.Name); err != nil {
			return err
		} else if info.Type != unix.S_IFREG {
			return errNotRegular
		}
		fd, err := unix.Openat(e.Dir, e.Name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		opened := os.NewFile(uintptr(fd), e.Name)
		defer opened.Close()
		content, err = io.ReadAll(io.LimitReader(opened, limit))
		return err
	})
	return content, err
}

// glob returns the paths that match a pattern of path.Match. failed is told of each directory that cannot be read.
func (a Area) glob(pattern string, failed func(dir string, err error)) []string {
	found := []string{a.Path}
	for part := range strings.SplitSeq(pattern, "/") {
		var next []string
		for _, dir := range found {
			names, err := a.List(dir)
			if err != nil && !errors.Is(err, unix.ENOTDIR) {
				failed(dir, err)
			}
			for _, name := range names {
				if matches, _ := path.Match(part, name); matches { // the patterns are constants
					next = append(next, dirfd.Join(dir, name))
				}
			}
		}
		found = next
	}
	return found
}

// BirthOf takes the last change where the file system keeps no time of birth, or where a copy has kept an earlier one.
func (a Area) BirthOf(dir string) (Birth, error) {
	d, err := a.openDir(dir)
	if err != nil {
		return Birth{}, err
	}
	defer d.Close()
	var st unix.Stat_t
	if err := unix.Fstat(d.FD, &st); err != nil {
		return Birth{}, err
	}
	made := time.Unix(st.Mtim.Unix())
	var x unix.Statx_t
	if unix.Statx(d.FD, "", dirfd.CachedOnly, unix.STATX_BTIME, &x) == nil && x.Mask&unix.STATX_BTIME != 0 && x.Btime.Sec != 0 {
		if born := time.Unix(x.Btime.Sec, int64(x.Btime.Nsec)); born.Before(made) {
			made = born
		}
	}
	info, err := dirfd.Stat(d.FD, "")
	return Birth{Identity: fmt.Sprint(info.Identity), Time: made}, err
}

// modified returns the zero time for what cannot be read. Such a time only ever excuses a passing state.
func (a Area) modified(file string) time.Time {
	st, err := a.Lstat(file)
	if err != nil {
		return time.Time{}
	}
	return time.Unix(st.Mtim.Unix())
}
