package ensuremount

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/teardown/evict"
)

// created is the files and directories that a call made, from the top down.
type created []string

// makeTarget makes the mount point and its parents: a file for a bind of a file or a device, and otherwise a directory.
func (c call) makeTarget() (created, error) {
	if c.needsFile() {
		return create(c.point, func(path string) error { return unix.Mknod(path, unix.S_IFREG|0o640, 0) })
	}
	return create(c.point, mkdir)
}

func (s Spec) needsFile() bool {
	if !s.isBind() {
		return false
	}
	source, err := dirfd.StatTarget(s.Source)
	return err == nil && source.Type != unix.S_IFDIR
}

func mkdir(path string) error { return unix.Mkdir(path, 0o750) }

func create(path string, makeEntry func(string) error) (made created, err error) {
	if err = makeEntry(path); errors.Is(err, unix.ENOENT) {
		dir, _ := dirfd.Split(path)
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
	if e, closed := dirfd.Open(path); closed == nil {
		err = e.Explain(err)
		e.Close()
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

// permissions are those of a mount point.
type permissions struct{ mode, uid, gid uint32 }

// mountPointBeneath returns the permissions that the target's mounts hide.
func (c call) mountPointBeneath() (_ permissions, known bool) {
	e, err := dirfd.Open(c.point)
	if err != nil {
		return permissions{}, false
	}
	defer e.Close()
	beneath, err := evict.Uncovered(e)
	if err != nil {
		return permissions{}, false
	}
	defer beneath.Close()
	var st unix.Stat_t
	err = unix.Fstatat(beneath.Dir, beneath.Name, &st, unix.AT_SYMLINK_NOFOLLOW)
	return permissions{st.Mode &^ unix.S_IFMT, st.Uid, st.Gid}, err == nil
}

func (p permissions) applyTo(path string) error {
	// In this order, since a change of owner clears the set-ID bits.
	if err := os.Lchown(path, int(p.uid), int(p.gid)); err != nil {
		return err
	}
	return os.NewSyscallError("chmod", unix.Chmod(path, p.mode))
}
