package promises_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

// steps are the things that happen to a node. Each may find that it cannot, and then does nothing.
var steps = map[string]func(w *world, spot string){
	"tmpfs": func(w *world, spot string) { w.Tmpfs(spot) },
	"bind":  func(w *world, spot string) { w.bind(w.source(), spot, 0) },
	"bind twice": func(w *world, spot string) {
		source := w.source()
		w.bind(source, spot, 0)
		w.bind(source, spot, 0)
	},
	"read-only bind":   func(w *world, spot string) { w.bindReadOnly(w.source(), spot) },
	"recursive bind":   func(w *world, spot string) { w.bind(w.source(), spot, unix.MS_REC) },
	"bind of the root": func(w *world, spot string) { w.bind(w.Root, spot, unix.MS_REC) },
	"bind of itself":   func(w *world, spot string) { w.bind(spot, spot, 0) },
	"bind of a file": func(w *world, spot string) {
		w.serial++
		if source := w.source(); w.usable(source) && w.Exists(source+"/file") && w.writable(spot) {
			w.BindFile(source+"/file", spot, fmt.Sprint("file", w.serial))
		}
	},
	"file": func(w *world, spot string) {
		if w.serial++; w.writable(spot) {
			w.Write("content", spot, fmt.Sprint("file", w.serial))
		}
	},
	"symlink": func(w *world, spot string) {
		if w.serial++; w.writable(spot) {
			w.Symlink(w.source(), spot, fmt.Sprint("link", w.serial))
		}
	},
	"dead FUSE": func(w *world, spot string) { w.addDeadFUSE(spot) },
	"hung FUSE": func(w *world, spot string) { w.HungFUSE(spot) },
	"erring FUSE": func(w *world, spot string) {
		w.ErringFUSE(oneOf(w, "errno", unix.ENOENT, unix.EIO, unix.EDOM), spot)
	},
	"another pod's FUSE": func(w *world, spot string) {
		w.bindOthers(w.HungFUSE(w.MountPoint()), spot)
	},
	"change propagation": func(w *world, spot string) {
		if err := unix.Mount("", spot, "", w.propagation(), ""); !errors.Is(err, unix.EINVAL) {
			w.Must(err)
		}
	},
	"host mounts over a source": func(w *world, _ string) {
		if source := w.source(); w.usable(source) {
			w.Write("new", w.Tmpfs(source), "file")
		}
	},
	"host mounts in a source": func(w *world, _ string) {
		if source := filepath.Join(w.source(), "later"); w.usable(filepath.Dir(source)) && w.writable(filepath.Dir(source)) && !w.Exists(source) {
			w.Write("new", w.Tmpfs(source), "file")
		}
	},
	"host binds a source over itself": func(w *world, _ string) {
		source := w.source()
		w.bind(source, source, 0)
	},
	"host binds a source over itself read-only": func(w *world, _ string) {
		source := w.source()
		w.bindReadOnly(source, source)
	},
	"neighbour binds a source": func(w *world, _ string) { w.bind(w.source(), w.MountPoint(), unix.MS_REC) },
	"root is bound over itself": func(w *world, _ string) {
		w.bind(w.Root, w.Root, oneOf[uintptr](w, "recursive", 0, unix.MS_REC))
	},
	"bind by the library": func(w *world, spot string) {
		if source := w.source(); w.usable(source) {
			// The bind can propagate over an ancestor of its own path, and its remount then finds no path.
			if err := mountutil.New("").Mount(source, spot, "", []string{"bind"}); err != nil {
				w.t.Skip(err)
			}
			w.noteWhatIsRemembered()
		}
	},
	"the library reads the table": func(w *world, _ string) {
		_, err := engine.Default().Mounts.Read()
		w.Must(err)
		w.noteWhatIsRemembered()
	},
	// Behind the library's back. The next mounts get the IDs that it frees, lowest first.
	"unmount": func(w *world, spot string) {
		if len(w.holds) == 0 && unix.Unmount(spot, 0) == nil && oneOf(w, "a source's too", false, true) {
			_ = unix.Unmount(w.sources[2], 0) // it may have gone already, or have children
		}
	},
	"disk": func(w *world, spot string) { w.addDisk(spot) },
	"bind of a staged disk": func(w *world, spot string) {
		w.serial++
		path := w.CSIStaged(fmt.Sprint("disk", w.serial))
		w.staged = append(w.staged, stagedVolume{path: path, device: w.bindDisk(path, spot)})
	},
	"bind of a staged FUSE": func(w *world, spot string) {
		w.serial++
		path := w.addServer(w.CSIStaged(fmt.Sprint("bucket", w.serial))).Path
		w.staged = append(w.staged, stagedVolume{path: path, device: w.Mounts(path)[0].Device})
		w.attribute(byTheHost)
		w.Bind(path, spot)
	},
	"bind of the host's disk": func(w *world, spot string) {
		w.serial++
		w.bindDisk(w.Mkdir(w.Host, fmt.Sprint("disk", w.serial)), spot)
	},
	"working FUSE":               func(w *world, spot string) { w.addServer(spot) },
	"another pod's working FUSE": func(w *world, spot string) { w.bindOthers(w.addServer(w.MountPoint()), spot) },
	"holder":                     func(w *world, spot string) { w.hold(spot) },
	"FUSE in use":                func(w *world, spot string) { w.hold(w.addServer(spot).Path) },
}

var (
	// The steps that need a loop device, or that make a call wait.
	costlySteps = []string{"disk", "bind of a staged disk", "bind of a staged FUSE", "bind of the host's disk", "working FUSE", "another pod's working FUSE", "holder", "FUSE in use"}
	allSteps    = slices.Sorted(maps.Keys(steps))
	quickSteps  = without(allSteps, costlySteps...)
)

func without(names []string, unwanted ...string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(unwanted, name) })
}

// noteWhatIsRemembered notes the mounts that the library may now take for lowest layers, if it has no statmount.
func (w *world) noteWhatIsRemembered() {
	tree := w.TreeOf(os.Getpid())
	for _, m := range tree.Mounts {
		if parentOf(tree, m).Point != m.Point {
			w.seenLowest = append(w.seenLowest, m)
		}
	}
}

func (w *world) writable(dir string) bool { return unix.Access(dir, unix.W_OK) == nil }

func (w *world) bind(source, target string, flags uintptr) {
	if w.usable(source) && w.usable(target) {
		w.Mount(source, "", unix.MS_BIND|flags, "", target)
	}
}

func (w *world) bindReadOnly(source, target string) {
	if w.usable(source) && w.usable(target) {
		w.Bind(source, target)
		// The bind may have propagated over an ancestor of its own path.
		if err := unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""); !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			w.Must(err)
		}
	}
}

func (w *world) bindOthers(other *scratchnode.FUSE, spot string) {
	w.others = append(w.others, other)
	w.attribute(byTheHost)
	w.Bind(other.Path, spot)
}

// bindDisk makes a source of a new disk's directory, or of all of it. It returns the disk's number.
func (w *world) bindDisk(at, spot string) (device string) {
	device = w.addDisk(at)
	source := w.Fill(w.Mkdir(at, oneOf(w, "part", ".", "data")), "file")
	w.truths[source] = w.uncovered(source)
	w.sources, w.views = append(w.sources, source), append(w.views, w.truths[source])
	w.attribute(byTheHost)
	w.bind(source, spot, 0)
	return device
}
