package ensure

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/at"
)

// created is the files and directories that a call made, from the top down.
type created []string

// makeTarget makes the mount point and its parents: a file for a bind of a file or a device, and otherwise a directory.
func (c call) makeTarget() (created, error) {
	source, err := at.StatTarget(c.Source)
	if c.isBind() && err == nil && source.Type != unix.S_IFDIR {
		return create(c.point, func(path string) error { return unix.Mknod(path, unix.S_IFREG|0o640, 0) })
	}
	return create(c.point, mkdir)
}

func mkdir(path string) error { return unix.Mkdir(path, 0o750) }

func create(path string, makeEntry func(string) error) (made created, err error) {
	if err = makeEntry(path); errors.Is(err, unix.ENOENT) {
		dir, _ := at.Split(path)
		if made, err = create(dir, mkdir); err != nil {
			return nil, err
		}
		err = makeEntry(path)
	}
	switch {
	case err == nil:
		return append(made, path), nil
	case errors.Is(err, unix.EEXIST):
		return made, nil
	}
	made.remove()
	return nil, &os.PathError{Op: "create", Path: path, Err: err}
}

// remove leaves whatever has been filled or mounted on meanwhile.
func (made created) remove() {
	for _, path := range slices.Backward(made) {
		if info, err := os.Lstat(path); err != nil || !info.IsDir() && info.Size() > 0 || os.Remove(path) != nil {
			return
		}
	}
}
