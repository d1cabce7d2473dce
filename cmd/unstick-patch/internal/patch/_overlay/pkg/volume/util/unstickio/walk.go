package unstickio

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// A Walker visits the files of one volume, and none in a mount that somebody has made inside it.
// The zero value is ready for use.
type Walker struct {
	// progress is told of each answer.
	progress func()
}

// Walk is filepath.Walk in no particular order, except that it leaves out foreign mounts and can
// end in ErrNoAnswer. It never calls visit after it has returned.
func Walk(root string, visit filepath.WalkFunc) error {
	if !Enabled {
		return filepath.Walk(root, visit)
	}
	var visiting sync.Mutex
	returned := false
	defer func() {
		visiting.Lock()
		defer visiting.Unlock()
		returned = true
	}()
	before := func(path string, info fs.FileInfo, err error) error {
		visiting.Lock()
		defer visiting.Unlock()
		if returned {
			return ErrNoAnswer
		}
		return visit(path, info, err)
	}
	_, err := awaitProgress(step{"walk", root}, func(progress func()) (struct{}, error) {
		return struct{}{}, Walker{progress}.walk(root, before, nil)
	})
	return err
}

// ChildrenFirst visits each directory after all that is in it.
func (w *Walker) ChildrenFirst(root string, visit filepath.WalkFunc) error {
	if w == nil {
		w = &Walker{}
	}
	return w.walk(root, nil, visit)
}

// walk visits a tree with either before or after, which is called before or after a directory's entries. Exactly one is
// set, and it also gets the errors.
func (w Walker) walk(path string, before, after filepath.WalkFunc) error {
	defer w.answered()
	visit := before
	if visit == nil {
		visit = after
	}
	info, err := os.Lstat(path)
	w.answered()
	if err != nil || !info.IsDir() {
		return skipped(visit(path, info, err))
	}
	if before != nil {
		if err := before(path, info, nil); err != nil {
			return skipped(err)
		}
	}
	names, err := w.ownNames(path)
	if err != nil {
		return skipped(visit(path, info, err))
	}
	for _, name := range names {
		if err := w.walk(filepath.Join(path, name), before, after); err != nil {
			return err
		}
	}
	if after == nil {
		return nil
	}
	return after(path, info, nil)
}

func skipped(err error) error {
	if errors.Is(err, filepath.SkipDir) {
		return nil
	}
	return err
}

func (w Walker) answered() {
	if w.progress != nil {
		w.progress()
	}
}

// ownNames lists a directory without its foreign mounts. A huge one takes many answers, and each is progress.
func (w Walker) ownNames(path string) ([]string, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	var names []string
	for {
		const batch = 32
		listed, err := dir.Readdirnames(batch)
		w.answered()
		if errors.Is(err, io.EOF) {
			return names, nil
		}
		if err != nil {
			return nil, err
		}
		for _, name := range listed {
			if !isForeignMount(dir, name) {
				names = append(names, name)
			}
			w.answered()
		}
	}
}
