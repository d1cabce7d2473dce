package patch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Write makes the changes under dir. Every new content is on disk before the
// first file is replaced, so a full disk or a lack of permission changes nothing.
// If the process is killed while it renames, another run finishes the patch.
func Write(dir string, changes []Change) error {
	var w writer
	for _, change := range changes {
		if err := w.writeTemporary(filepath.Join(dir, filepath.FromSlash(change.Path)), change); err != nil {
			w.discard()
			return fmt.Errorf("nothing was written: %w", err)
		}
	}
	for _, target := range w.targets {
		if err := os.Rename(temporaryPath(target), target); err != nil {
			w.discard()
			return fmt.Errorf("the tree is partly patched; run again to finish: %w", err)
		}
	}
	return nil
}

type writer struct {
	targets []string
	newDirs []string
}

// temporaryPath is where a file's new content is written first. The name is fixed, so that the next run replaces what a killed one left.
func temporaryPath(target string) string {
	return filepath.Join(filepath.Dir(target), "."+filepath.Base(target)+".unstick-patch")
}

func (w *writer) writeTemporary(target string, change Change) error {
	mode := fs.FileMode(0o644)
	if change.Old != nil {
		info, err := os.Lstat(target)
		if err != nil {
			return err
		}
		if !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file", target)
		}
		// Checked by mode, because root could otherwise damage Go's module cache.
		if mode = info.Mode().Perm(); mode&0o200 == 0 {
			return fmt.Errorf("%s is read-only: never patch Go's module cache, and run chmod -R u+w on a copy of it", target)
		}
	} else if err := os.Mkdir(filepath.Dir(target), 0o755); err == nil {
		w.newDirs = append(w.newDirs, filepath.Dir(target))
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	w.targets = append(w.targets, target)
	if err := os.WriteFile(temporaryPath(target), change.New, mode); err != nil || change.Old == nil {
		return err
	}
	return os.Chmod(temporaryPath(target), mode) // the umask must not alter a file that was there
}

// discard ignores errors: a file may not have been written yet, or be renamed already.
func (w *writer) discard() {
	for _, target := range w.targets {
		_ = os.Remove(temporaryPath(target))
	}
	for _, dir := range slices.Backward(w.newDirs) {
		_ = os.Remove(dir)
	}
}
