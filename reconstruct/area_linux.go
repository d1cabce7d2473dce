package reconstruct

import (
	"errors"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
	"github.com/unstick/unstick/internal/report"
)

// area reads the pods or the plugins directory, by absolute paths within it.
// It follows no symlink and enters no mount, so no volume can make it wait.
type area struct {
	at.Dir
	// missing is for a plugins directory that the kubelet has not made yet.
	missing bool
}

func (a area) close() {
	if !a.missing {
		a.Close()
	}
}

func (a area) openDir(dir string) (at.Dir, error) {
	if a.missing {
		return at.Dir{}, unix.ENOENT
	}
	fd, err := at.OpenDir(a.FD, "."+strings.TrimPrefix(dir, a.Path))
	if errors.Is(err, unix.EXDEV) {
		err = errCovered
	}
	return at.Dir{FD: fd, Path: dir, Mount: a.Mount}, err
}

var errCovered = errors.New("a mount covers it")

func absent(err error) bool { return errors.Is(err, unix.ENOENT) }

// list gives no error for a directory that does not exist.
func (a area) list(dir string) ([]string, error) {
	d, err := a.openDir(dir)
	var names []string
	if err == nil {
		defer d.Close()
		names, err = d.Names()
	}
	if absent(err) {
		return nil, nil
	}
	return names, err
}

// hasEntries reads no more than one name, however many files a container has left in the directory.
func (a area) hasEntries(dir string) (bool, error) {
	d, err := a.openDir(dir)
	if err != nil {
		return false, err
	}
	file := os.NewFile(uintptr(d.FD), dir)
	defer file.Close()
	names, err := file.Readdirnames(1)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return len(names) > 0, err
}

// inDir calls visit with the entry at file, unless something is mounted on it.
func (a area) inDir(file string, visit func(at.Entry) error) error {
	dir, name := at.Split(file)
	d, err := a.openDir(dir)
	if err != nil {
		return err
	}
	defer d.Close()
	e := d.Entry(name)
	if _, mounted, err := e.Mounted(); err != nil {
		return err
	} else if mounted {
		return errCovered
	}
	return visit(e)
}

func (a area) lstat(file string) (st unix.Stat_t, err error) {
	err = a.inDir(file, func(e at.Entry) error { return unix.Fstatat(e.Dir, e.Name, &st, unix.AT_SYMLINK_NOFOLLOW) })
	return st, err
}

var errNotRegular = errors.New("it is not a regular file")

// read returns at most limit bytes of a regular file.
func (a area) read(file string, limit int64) (content []byte, err error) {
	err = a.inDir(file, func(e at.Entry) error {
		if info, err := at.Stat(e.Dir, e.Name); err != nil {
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
func (a area) glob(pattern string, failed func(dir string, err error)) []string {
	found := []string{a.Path}
	for part := range strings.SplitSeq(pattern, "/") {
		var next []string
		for _, dir := range found {
			names, err := a.list(dir)
			if err != nil && !errors.Is(err, unix.ENOTDIR) {
				failed(dir, err)
			}
			for _, name := range names {
				if matches, _ := path.Match(part, name); matches { // the patterns are constants
					next = append(next, at.Join(dir, name))
				}
			}
		}
		found = next
	}
	return found
}

// birth tells a directory from a later one of the same name, and says how old it is.
type birth struct {
	identity at.Identity
	time     time.Time
}

// birthOf takes the last change where the file system keeps no time of birth, or where a copy has kept an earlier one.
func (a area) birthOf(dir string) (birth, error) {
	d, err := a.openDir(dir)
	if err != nil {
		return birth{}, err
	}
	defer d.Close()
	var st unix.Stat_t
	if err := unix.Fstat(d.FD, &st); err != nil {
		return birth{}, err
	}
	made := time.Unix(st.Mtim.Unix())
	var x unix.Statx_t
	if unix.Statx(d.FD, "", at.CachedOnly, unix.STATX_BTIME, &x) == nil && x.Mask&unix.STATX_BTIME != 0 && x.Btime.Sec != 0 {
		if born := time.Unix(x.Btime.Sec, int64(x.Btime.Nsec)); born.Before(made) {
			made = born
		}
	}
	info, err := at.Stat(d.FD, "")
	return birth{identity: info.Identity, time: made}, err
}

func withArea(path string, visit func(area) error) error {
	dir, err := at.OpenRoot(path)
	if absent(err) {
		return visit(area{Dir: at.Dir{Path: path}, missing: true})
	}
	if err != nil {
		return report.PathError("open", path, err)
	}
	defer dir.Close()
	return visit(area{Dir: dir})
}
