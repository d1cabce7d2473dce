package promises_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// world is a random node, with one volume that is to be torn down.
type world struct {
	*scratchnode.Node
	t loudT
	*script
	volume     string
	isEmptyDir bool
	// bare shows the volume's directory as it is beneath all mounts, and views do that for the sources.
	bare  string
	views []string
	// closeViews lets go of what uncovered has opened, which keeps its file systems in use.
	closeViews []func()
	// sources are other people's directories, each with a file.
	sources []string
	// spots are the directories at and under the volume that are neither in nor covered by a FUSE mount.
	spots []string
	// others are the FUSE mounts of other pods.
	others []*scratchnode.FUSE
	// tasks has a task of each namespace, starting with the test's. callerTask is the one whose namespace makes the call.
	tasks      []int
	callerTask int
	// listed is the test's own table, as of the last step.
	listed []scratchnode.Listed
	// makers says who made each mount of the test's namespace, by ID.
	makers map[string]maker
	// truths has, for each source, a view of what the host last put there.
	truths map[string]string
	// published is the source that the volume itself is a bind of, if any.
	published string
	// staged holds the volumes that the pod's was published from.
	staged []stagedVolume
	// seenLowest holds the mounts that were lowest layers when the library last made or read them.
	seenLowest []scratchnode.Listed
	serial     int
	use

	// These are the audit's notes.
	evicted, didAsStock bool
	mispredicted        []string
}

// loudT prints a run's first failure at once. rapid shows only that of its last replay, which a race may not repeat.
type loudT struct{ *rapid.T }

var firstFailure sync.Once

func (t loudT) Errorf(format string, args ...any) {
	firstFailure.Do(func() { fmt.Printf("first failure: "+format+"\n", args...) })
	t.T.Errorf(format, args...)
}

func (t loudT) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	t.FailNow()
}

// script holds the choices that made a world, so that they can make a second one just like it.
type script struct {
	choices []int
	next    int
}

func oneOf[T bool | int | uintptr | string | unix.Errno | sight | time.Duration](w *world, label string, all ...T) T {
	if w.next == len(w.choices) {
		w.choices = append(w.choices, rapid.IntRange(0, len(all)-1).Draw(w.t.T, label))
	}
	choice := all[w.choices[w.next]]
	w.next++
	w.t.Logf("%s: %q", label, fmt.Sprint(choice))
	return choice
}

var names = []string{"a", "b", "with space", "new\nline", `back\040slash`, "x (deleted)", "\xff\x1b[31m", "-"}

func newWorld(t *rapid.T, s *script, isEmptyDir bool, roots []bool, variants ...scratchnode.Variant) *world {
	w := &world{t: loudT{t}, script: s, isEmptyDir: isEmptyDir, tasks: []int{os.Getpid()}, callerTask: os.Getpid(), makers: map[string]maker{}, truths: map[string]string{}}
	if oneOf(w, "private root", roots...) {
		variants = append(variants, scratchnode.PrivateRoot)
	}
	w.Node = scratchnode.NewNode(w.t, variants...)
	if w.volume = w.MountPoint(); isEmptyDir {
		w.volume = w.EmptyDir()
	}
	w.bare, w.spots = w.uncovered(w.volume), []string{w.volume}
	w.sources = []string{w.HostDir("file", "sub/file"), w.Fill(w.Tmpfs(w.Host, "disk"), "file"), w.Fill(w.Tmpfs(w.MountPoint()), "file")}
	w.sources = append(w.sources, w.Fill(w.Tmpfs(w.sources[0], "submount"), "file"))
	for _, dir := range append([]string{w.Host}, w.sources...) {
		w.views = append(w.views, w.uncovered(dir))
		w.truths[dir] = w.views[len(w.views)-1]
	}
	if oneOf(w, "second view of the root", false, true) {
		view := w.RecursiveBind(w.Root, w.Base, "view")
		w.Propagate(unix.MS_REC|w.propagation(), view)
	}
	w.attribute(byTheHost)
	return w
}

// maker is who has made a mount, and with it the copies that propagated.
type maker struct {
	isPod bool
	mount scratchnode.Listed
}

const byTheHost, byThePod = false, true

// attribute names the maker of the mounts that have come since its last call.
func (w *world) attribute(isPod bool) {
	makers := map[string]maker{}
	for _, m := range w.Mounts(w.Base) {
		// An ID is reused as soon as its mount has gone.
		if old, known := w.makers[m.ID]; known && old.mount.Point == m.Point && old.mount.Device == m.Device {
			makers[m.ID] = old
		} else {
			makers[m.ID] = maker{isPod: isPod, mount: m}
		}
	}
	w.makers = makers
}

func (w *world) take(step, spot string) {
	before := w.TreeOf(os.Getpid())
	steps[step](w, spot)
	isPod := !strings.HasPrefix(step, "host ") && !strings.HasPrefix(step, "neighbour ") && !strings.HasPrefix(step, "root ")
	w.attribute(isPod)
	w.listed = w.Mounts(w.Base)
	now := w.TreeOf(os.Getpid())
	for _, source := range w.sources {
		was, is := shownBy(lookUp(before, source), source), shownBy(lookUp(now, source), source)
		if isPod && step != "unmount" || was.device == is.device && was.directory == is.directory {
			continue
		}
		if delete(w.truths, source); w.usable(source) {
			w.truths[source] = w.uncovered(source)
		}
	}
}

func (w *world) trees() []scratchnode.Tree {
	var all []scratchnode.Tree
	for _, task := range w.tasks {
		all = append(all, w.TreeOf(task))
	}
	return all
}

func (w *world) propagation() uintptr {
	return oneOf[uintptr](w, "propagation", unix.MS_SHARED, unix.MS_SLAVE, unix.MS_PRIVATE)
}

func (w *world) source() string { return oneOf(w, "source", w.sources...) }

// spot picks a directory at or under the volume, perhaps a new one. It may lie inside somebody else's mount.
func (w *world) spot() (string, bool) {
	w.spots = slices.DeleteFunc(w.spots, func(path string) bool { return !w.usable(path) })
	if len(w.spots) == 0 {
		return "", false
	}
	path := oneOf(w, "spot", w.spots...)
	if oneOf(w, "deeper", false, true) {
		path = filepath.Join(path, oneOf(w, "name", names...))
		if err := unix.Mkdir(path, 0o755); err != nil && !w.usable(path) {
			return "", false
		}
		w.spots = append(w.spots, path)
	}
	return path, w.usable(path)
}

// usable reports whether path is a directory that can be reached without a question to a FUSE server.
func (w *world) usable(path string) bool {
	for _, m := range w.listed {
		if strings.HasPrefix(m.Type, "fuse") && strings.HasPrefix(path+"/", m.Point+"/") {
			return false
		}
	}
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// evolve runs random steps. Recursive binds of shared trees grow fast, so it stops at a size.
func (w *world) evolve(most int, possible []string) {
	w.listed = w.Mounts(w.Base)
	for range oneOf(w, "steps", []int{1, 2, 3, 4, 5, 6, 7, 8}[:most]...) {
		name := oneOf(w, "step", possible...)
		spot, ok := w.spot()
		if !ok || len(w.listed) > 60 {
			continue
		}
		w.take(name, spot)
		if !w.usable(filepath.Dir(w.volume)) {
			w.t.Skip("a mount on a bind of the kubelet root has propagated, and covers the whole node")
		}
		if !w.writable(filepath.Dir(w.volume)) {
			w.t.Skip("a read-only bind has propagated over the kubelet root, so nobody can remove anything")
		}
	}
}

// secondNamespace copies the test's namespace, and returns a thread that lives there.
func (w *world) secondNamespace(propagation uintptr) int {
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
	return task
}
