package promises_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/unstick/unstick/internal/faults"
)

// world is a random node, with one volume that is to be torn down.
type world struct {
	*faults.Node
	t      *rapid.T
	volume string
	// sources are other people's directories, each with a file.
	sources []string
	// spots are the directories at and under the volume that are neither in nor covered by a FUSE mount.
	spots []string
	// others are the FUSE mounts of other pods.
	others []*faults.FUSE
	// tables lists the node's mounts in each namespace.
	tables []func() []faults.Listed
	// listed is the test's own table, as of the last step.
	listed []faults.Listed
	// copies says, by ID, whether a mount came of mounting in the volume, and not of anybody else's doing.
	copies map[string]bool
	serial int
}

var names = rapid.SampledFrom([]string{"a", "b", "with space", "new\nline", `back\040slash`, "x (deleted)", "\xff\x1b[31m", "-"})

func newWorld(t *rapid.T, volume func(*faults.Node) string) *world {
	var variants []faults.Variant
	if rapid.Bool().Draw(t, "private root") {
		variants = append(variants, faults.PrivateRoot)
	}
	w := &world{Node: faults.NewNode(t, variants...), t: t, copies: map[string]bool{}}
	w.tables = append(w.tables, func() []faults.Listed { return w.Mounts(w.Base) })
	w.volume = volume(w.Node)
	w.spots = []string{w.volume}
	w.sources = []string{w.HostDir("file", "sub/file"), w.Fill(w.Tmpfs(w.Host, "disk"), "file"), w.Fill(w.Tmpfs(w.MountPoint()), "file")}
	w.sources = append(w.sources, w.Fill(w.Tmpfs(w.sources[0], "submount"), "file"))
	if rapid.Bool().Draw(t, "second view of the root") {
		view := w.RecursiveBind(w.Root, w.Base, "view")
		w.Propagate(unix.MS_REC|w.propagation(), view)
	}
	return w
}

func (w *world) propagation() uintptr {
	return rapid.SampledFrom([]uintptr{unix.MS_SHARED, unix.MS_SLAVE, unix.MS_PRIVATE}).Draw(w.t, "propagation")
}

func (w *world) source() string { return rapid.SampledFrom(w.sources).Draw(w.t, "source") }

// spot picks a directory at or under the volume, perhaps a new one. It may lie inside somebody else's mount.
func (w *world) spot() (string, bool) {
	w.spots = slices.DeleteFunc(w.spots, func(path string) bool { return !w.usable(path) })
	if len(w.spots) == 0 {
		return "", false
	}
	path := w.spots[rapid.IntRange(0, len(w.spots)-1).Draw(w.t, "spot")]
	if rapid.Bool().Draw(w.t, "deeper") {
		path = filepath.Join(path, names.Draw(w.t, "name"))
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

// steps are the things that happen to a node. Each may find that it cannot, and then does nothing.
var steps = map[string]func(w *world, spot string){
	"tmpfs": func(w *world, spot string) { w.Tmpfs(spot) },
	"bind":  func(w *world, spot string) { w.bind(w.source(), spot, 0) },
	"bind twice": func(w *world, spot string) {
		source := w.source()
		w.bind(source, spot, 0)
		w.bind(source, spot, 0)
	},
	"recursive bind":   func(w *world, spot string) { w.bind(w.source(), spot, unix.MS_REC) },
	"bind of the root": func(w *world, spot string) { w.bind(w.Root, spot, unix.MS_REC) },
	"bind of itself":   func(w *world, spot string) { w.bind(spot, spot, 0) },
	"bind of a file": func(w *world, spot string) {
		w.serial++
		if source := w.source(); w.usable(source) && w.Exists(source+"/file") {
			w.BindFile(source+"/file", spot, fmt.Sprint("file", w.serial))
		}
	},
	"file": func(w *world, spot string) {
		w.serial++
		w.Write("content", spot, fmt.Sprint("file", w.serial))
	},
	"symlink": func(w *world, spot string) {
		w.serial++
		w.Symlink(w.source(), spot, fmt.Sprint("link", w.serial))
	},
	"dead FUSE": func(w *world, spot string) { w.DeadFUSE(spot) },
	"hung FUSE": func(w *world, spot string) { w.HungFUSE(spot) },
	"erring FUSE": func(w *world, spot string) {
		w.ErringFUSE(rapid.SampledFrom([]unix.Errno{unix.ENOENT, unix.EIO, unix.EDOM}).Draw(w.t, "errno"), spot)
	},
	"another pod's FUSE": func(w *world, spot string) {
		other := w.HungFUSE(w.MountPoint())
		w.others = append(w.others, other)
		w.Bind(other.Path, spot)
	},
	"change propagation": func(w *world, spot string) {
		if err := unix.Mount("", spot, "", w.propagation(), ""); !errors.Is(err, unix.EINVAL) {
			w.Must(err)
		}
	},
	"outside: host mounts over a source": func(w *world, _ string) {
		if source := w.source(); w.usable(source) {
			w.Write("new", w.Tmpfs(source), "file")
		}
	},
	"outside: host mounts in a source": func(w *world, _ string) {
		if source := filepath.Join(w.source(), "later"); w.usable(filepath.Dir(source)) && !w.Exists(source) {
			w.Write("new", w.Tmpfs(source), "file")
		}
	},
	"outside: host binds a source over itself": func(w *world, _ string) {
		source := w.source()
		w.bind(source, source, 0)
	},
	"clone: neighbour binds a source": func(w *world, _ string) { w.bind(w.source(), w.MountPoint(), unix.MS_REC) },
	"clone: root is bound over itself": func(w *world, _ string) {
		w.bind(w.Root, w.Root, rapid.SampledFrom([]uintptr{0, unix.MS_REC}).Draw(w.t, "recursive"))
	},
}

var stepNames = rapid.SampledFrom(slices.Sorted(maps.Keys(steps)))

func (w *world) bind(source, target string, flags uintptr) {
	if w.usable(source) && w.usable(target) {
		w.Mount(source, "", unix.MS_BIND|flags, "", target)
	}
}

// evolve runs random steps. Recursive binds of shared trees grow fast, so it stops at a size.
func (w *world) evolve() {
	w.relist("outside:")
	for range rapid.IntRange(1, 8).Draw(w.t, "steps") {
		name := stepNames.Draw(w.t, "step")
		spot, ok := w.spot()
		if !ok || len(w.listed) > 60 {
			continue
		}
		steps[name](w, spot)
		w.relist(name)
		if !w.usable(filepath.Dir(w.volume)) {
			w.t.Skip("a mount on a bind of the kubelet root has propagated, and covers the whole node")
		}
	}
}

// relist reads the tables, and notes of each new mount whether it came of mounting in the volume.
// What a recursive bind clones from such a mount counts with it.
func (w *world) relist(step string) {
	for _, table := range slices.Backward(w.tables) {
		w.listed = table()
		for _, m := range w.listed {
			if _, known := w.copies[m.ID]; !known {
				w.copies[m.ID] = !strings.Contains(step, ":") || strings.HasPrefix(step, "clone:") && slices.ContainsFunc(w.listed, func(from faults.Listed) bool {
					return w.copies[from.ID] && from.Device == m.Device && from.Root == m.Root
				})
			}
		}
	}
}
