package promises_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/unstick/unstick/emptydir"
	"github.com/unstick/unstick/internal/faults"
	"github.com/unstick/unstick/mountutil"
)

func TestAnyEmptyDirGoesAndNothingElse(t *testing.T) {
	checkNodes(t, rounds(300, 85_000), func(t *rapid.T) {
		w := newWorld(t, (*faults.Node).EmptyDir)
		w.check(func() {
			require.NoError(t, emptydir.TearDown(w.context(), w.volume))
			w.RequireGone(w.volume)
		})
	})
}

func TestAnyMountPointGoesOrKeepsItsFiles(t *testing.T) {
	checkNodes(t, rounds(100, 15_000), func(t *rapid.T) {
		w := newWorld(t, (*faults.Node).MountPoint)
		// The directory as it is beneath all that will be mounted on it.
		bare := w.uncovered(w.volume)
		w.check(func() {
			before := filesIn(w, bare)
			wasEmpty := len(before) == 0
			err := mountutil.Cleanup(w.context(), w.volume, nil)
			if err == nil {
				w.RequireGone(w.volume)
				return
			}
			require.False(t, wasEmpty, "only something beneath the mount point may keep it: %v", err)
			require.True(t, errors.Is(err, mountutil.ErrNotEmpty) || strings.Contains(err.Error(), "files lie beneath"), "%v", err)
			if errors.Is(err, mountutil.ErrNotEmpty) {
				require.Empty(t, w.Mounts(w.volume), "%v", err)
			}
			after := filesIn(w, bare)
			for path, content := range before {
				// What is neither a file nor a symlink, or is an empty file, may have been a mount point.
				require.True(t, content == "" || after[path] == content, "%q was lost", path)
			}
		})
	})
}

// context ends a call that hangs soon enough for the case to be shrunk.
func (w *world) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	w.t.Cleanup(cancel)
	return ctx
}

// check builds the rest of the world, runs the teardown, and compares everybody else's part with what it was.
func (w *world) check(tearDown func()) {
	views := []string{w.uncovered(w.Host)}
	for _, source := range w.sources {
		views = append(views, w.uncovered(source))
	}
	w.evolve()
	if rapid.Bool().Draw(w.t, "second namespace") {
		w.addNamespace(w.secondNamespace(w.propagation()))
		w.evolve()
	}
	var mounts [][]faults.Listed
	var files []map[string]string
	for _, table := range w.tables {
		mounts = append(mounts, table())
	}
	for _, view := range views {
		files = append(files, filesIn(w, view))
	}

	tearDown()

	for i, table := range w.tables {
		w.requireOthersKept(mounts[i], table())
	}
	for i, view := range views {
		require.Equal(w.t, files[i], filesIn(w, view))
	}
	for _, other := range w.others {
		require.True(w.t, other.Connected())
	}
}

// requireOthersKept allows a mount to go only if it is on a view of the volume,
// or if it is a copy of one of the volume's mounts that showed nothing new: what a repeated bind leaves on its source.
// The kernel takes all such duplicates at once, so another's may go with them if the very same mount stays beneath it.
func (w *world) requireOthersKept(before, after []faults.Listed) {
	inRoot := strings.TrimPrefix(w.volume, w.Root) + "/"
	for _, m := range before {
		if strings.Contains(m.Point+"/", inRoot) || slices.ContainsFunc(after, func(kept faults.Listed) bool { return kept.ID == m.ID }) {
			continue
		}
		stillShown := slices.ContainsFunc(after, func(kept faults.Listed) bool {
			rest, under := strings.CutPrefix(m.Point+"/", kept.Point+"/")
			return under && kept.Device == m.Device && filepath.Join(kept.Root, rest) == m.Root
		})
		repeatsAKeptMount := slices.ContainsFunc(after, func(kept faults.Listed) bool {
			kept.ID = m.ID
			return kept == m
		})
		require.True(w.t, w.copies[m.ID] && stillShown || repeatsAKeptMount && w.repeatedABind(), "the mount %q was lost:\nbefore %q\nafter %q", m, before, after)
	}
	for _, m := range after {
		require.True(w.t, slices.ContainsFunc(before, func(old faults.Listed) bool { return old.ID == m.ID }), "the mount %q is new", m)
	}
}

// repeatedABind reports whether the volume had two mounts of one directory at one path.
func (w *world) repeatedABind() bool {
	seen := map[[3]string]bool{}
	return slices.ContainsFunc(w.listed, func(m faults.Listed) bool {
		key := [3]string{m.Point, m.Device, m.Root}
		repeated := seen[key]
		seen[key] = true
		return repeated && w.copies[m.ID] && strings.HasPrefix(m.Point+"/", w.volume+"/")
	})
}

// addNamespace takes the mounts of a new namespace for copies where their originals are.
func (w *world) addNamespace(table func() []faults.Listed) {
	here := w.Mounts(w.Base)
	for _, m := range table() {
		w.copies[m.ID] = slices.ContainsFunc(here, func(original faults.Listed) bool {
			return w.copies[original.ID] && original.Point == m.Point && original.Root == m.Root
		})
	}
	w.tables = append(w.tables, table)
}

// uncovered returns a path that shows dir for the rest of the test, whatever is mounted on or in it.
func (w *world) uncovered(dir string) string {
	fd, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	w.Must(err)
	w.t.Cleanup(func() { w.Must(unix.Close(fd)) })
	return "/proc/self/fd/" + strconv.Itoa(fd) + "/."
}

// filesIn maps each path under dir to its content, or to "" for a directory.
func filesIn(w *world, dir string) map[string]string {
	files := map[string]string{}
	w.Must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		var content []byte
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

// secondNamespace copies the test's namespace, and returns a function that lists the node's mounts there.
func (w *world) secondNamespace(propagation uintptr) func() []faults.Listed {
	thread, failure, end := make(chan int), make(chan error, 1), make(chan struct{})
	var enter func()
	enter = func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// /proc/self shows the main thread, which must stay where it is.
			defer runtime.UnlockOSThread()
			go enter()
			<-end
			return
		}
		err := unix.Unshare(unix.CLONE_FS | unix.CLONE_NEWNS)
		if err == nil && propagation != unix.MS_SHARED {
			err = unix.Mount("", "/", "", unix.MS_REC|propagation, "")
		}
		failure <- err
		thread <- unix.Gettid()
		<-end
	}
	go enter()
	w.t.Cleanup(func() { close(end) })
	task := <-thread
	w.Must(<-failure)
	return func() []faults.Listed { return w.MountsOf(task, w.Base) }
}
