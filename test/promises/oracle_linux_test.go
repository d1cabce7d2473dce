package promises_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// snapshot is everybody else's part of a node.
type snapshot struct {
	trees []scratchnode.Tree
	files []map[string]string
}

func (w *world) snapshot() snapshot {
	s := snapshot{trees: w.trees()}
	for _, view := range w.views {
		s.files = append(s.files, filesIn(w, view))
	}
	return s
}

// harmSince says what others have lost, or returns nil. mayGo picks out the mounts whose loss is no harm.
func (w *world) harmSince(before snapshot, mayGo func(scratchnode.Tree, scratchnode.Listed) bool) error {
	now := w.snapshot()
	var harm []error
	for i := range before.trees {
		if err := w.compare(before.trees[i], now.trees[i], slices.ContainsFunc(before.trees, w.hasRepeatedLayer), mayGo); err != nil {
			harm = append(harm, fmt.Errorf("in namespace %d, %w:\nbefore %q\nafter %q", i, err, before.trees[i], now.trees[i]))
		}
	}
	if !slices.EqualFunc(before.files, now.files, maps.Equal) {
		harm = append(harm, fmt.Errorf("files have changed from %q to %q", before.files, now.files))
	}
	if slices.ContainsFunc(w.others, func(f *scratchnode.FUSE) bool { return !f.Connected() }) {
		harm = append(harm, errors.New("another pod's connection was cut"))
	}
	return errors.Join(harm...)
}

// compare requires that every path outside the volume keeps its device, root and flags. A mount there may go only
// if mayGo says so, or if it repeats what lies beneath it and goes with a repeated layer of the volume's.
func (w *world) compare(before, after scratchnode.Tree, volumeRepeats bool, mayGo func(scratchnode.Tree, scratchnode.Listed) bool) error {
	for _, m := range after.Mounts {
		if !slices.Contains(before.Mounts, m) {
			return fmt.Errorf("the mount %q is new, or has changed", m)
		}
	}
	for _, m := range before.Mounts {
		if w.isOnTheVolume(m.Point) {
			continue
		}
		if after.Parents[m.ID] == "" {
			if (!volumeRepeats || !repeats(before, m)) && !mayGo(before, m) {
				return fmt.Errorf("the mount %q was lost", m)
			}
			continue // a mount that the repeated layers covered shows again
		}
		if now := shownBy(lookUp(after, m.Point), m.Point); lookUp(before, m.Point) == m && now != shownBy(m, m.Point) {
			return fmt.Errorf("%q now shows %q", m.Point, now)
		}
	}
	return nil
}

// isOnTheVolume goes by the end of the volume's path, since the kubelet root can have many views.
func (w *world) isOnTheVolume(point string) bool {
	return strings.Contains(point+"/", strings.TrimPrefix(w.volume, w.Root)+"/")
}

func (w *world) hasRepeatedLayer(tree scratchnode.Tree) bool {
	return slices.ContainsFunc(tree.Mounts, func(m scratchnode.Listed) bool {
		under := parentOf(tree, m)
		return w.isOnTheVolume(m.Point) && under.Point == m.Point && under.Device == m.Device && under.Root == m.Root
	})
}

func repeats(tree scratchnode.Tree, m scratchnode.Listed) bool {
	return shownBy(parentOf(tree, m), m.Point) == shownBy(m, m.Point)
}

// shown is what a path leads to.
type shown struct{ device, directory, flags string }

func shownBy(m scratchnode.Listed, path string) shown {
	return shown{m.Device, filepath.Join(m.Root, strings.TrimPrefix(path, m.Point)), m.Options}
}

func parentOf(tree scratchnode.Tree, m scratchnode.Listed) (parent scratchnode.Listed) {
	if i := slices.IndexFunc(tree.Mounts, func(other scratchnode.Listed) bool { return other.ID == tree.Parents[m.ID] }); i >= 0 {
		return tree.Mounts[i]
	}
	return parent
}

// lookUp returns the mount in which a path ends. It goes by the table, since the path may lead through a hung mount.
func lookUp(tree scratchnode.Tree, path string) scratchnode.Listed {
	current := tree.Mounts[slices.IndexFunc(tree.Mounts, func(m scratchnode.Listed) bool { return tree.Parents[tree.Parents[m.ID]] == "" })]
	for {
		var next scratchnode.Listed
		for _, m := range tree.Mounts {
			if tree.Parents[m.ID] == current.ID && strings.HasPrefix(path+"/", m.Point+"/") && (next.ID == "" || len(m.Point) < len(next.Point)) {
				next = m
			}
		}
		if next.ID == "" {
			return current
		}
		current = next
	}
}

// uncovered returns a path that shows dir for the rest of the test, whatever is mounted on or in it.
func (w *world) uncovered(dir string) string {
	fd, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	w.Must(err)
	view := "/proc/self/fd/" + strconv.Itoa(fd)
	w.closeViews = append(w.closeViews, sync.OnceFunc(func() { w.Must(unix.Close(fd)) }))
	w.t.Cleanup(w.closeViews[len(w.closeViews)-1])
	// As a peer it could become the master of a second namespace's slaves, and older kernels pass nothing on through a detached mount.
	w.Must(unix.Mount("", view, "", unix.MS_PRIVATE, ""))
	return view + "/."
}

const directory = "a directory"

// filesIn maps each path under dir to its content.
func filesIn(w *world, dir string) map[string]string {
	files := map[string]string{}
	w.Must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		content := []byte(directory)
		if entry.Type().IsRegular() {
			content, err = os.ReadFile(path)
		} else if !entry.IsDir() {
			content = []byte("symlink")
		}
		files[path] = string(content)
		return err
	}))
	return files
}
