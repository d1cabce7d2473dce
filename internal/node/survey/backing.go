package survey

import (
	"path"
	"slices"
	"strings"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/mounttable"
)

// Backing is a file or directory under the root from which a pod's or a staged volume takes its data.
// Deleting it empties that volume, although the deletion crosses no mount.
type Backing struct {
	Path string
	// User is the mount point, or the driver's symlink, that shows the data.
	User string
	// Bind is the mount that shows the directory itself. It is nil if a loop device, a server or an overlay reads it.
	Bind *mounttable.Mount
	// Persistent says that the data outlives its pod, and Inline that it is an inline CSI volume's.
	Persistent, Inline bool
	// UserPod is the UID of the pod that has User, or empty.
	UserPod string
}

// Lookup is what FindBackings has to ask the system.
type Lookup struct {
	// LoopFile returns the file of a loop device, and Link the target of a symlink. Each gives "" if there is none.
	LoopFile, Link func(path string) string
}

// PodOf returns the name of the entry of the pods directory that a path lies in, or "".
func (n *Node) PodOf(file string) string {
	if file == n.PodsDir || !dirfd.Within(file, n.PodsDir) {
		return ""
	}
	uid, _, _ := strings.Cut(file[len(n.PodsDir)+1:], "/")
	return uid
}

// FindBackings fills in BackingsOf and BackingsIn. dirs has the places of the kubelet's own directories, outer ones first.
// Mounts outside the root do not count: those are containers' binds, and other views of the root.
func (n *Node) FindBackings(dirs []Anchor, lookup Lookup) {
	t := tracer{Node: n, Lookup: lookup, anchors: map[mounttable.Device][]Anchor{}}
	for _, dir := range dirs {
		t.anchors[dir.Place.Device] = append(t.anchors[dir.Place.Device], dir)
	}
	for _, point := range n.Points {
		if point.Own {
			t.anchors[point.Top().Device] = []Anchor{{Path: point.Path, Place: point.Top().Content()}}
		}
	}
	n.BackingsOf, n.BackingsIn = map[string][]Backing{}, map[string][]Backing{}
	inline, staged := map[string]bool{}, map[string]bool{}
	for _, st := range n.Staged {
		for _, point := range st.Points {
			staged[point.Path] = true
		}
	}
	for _, p := range n.Pods {
		for _, m := range p.Maps {
			staged[m.Path], staged[m.Published] = true, true
		}
		for _, v := range p.Volumes {
			if v.Metadata.Inline {
				inline[v.Path] = true
			}
			if v.Content == Symlink {
				t.traceFile(Backing{User: v.Path, UserPod: p.UID, Inline: v.Metadata.Inline, Persistent: !v.Metadata.Inline}, v.Path, nil)
			}
		}
	}
	for _, point := range n.Points {
		b := Backing{User: point.Path, UserPod: n.PodOf(point.Path), Inline: inline[point.Path]}
		// A partial survey does not know which of the plugins' mounts are volumes.
		b.Persistent = point.Role == layout.OnPersistent && !b.Inline || staged[point.Path] || n.Partial && dirfd.Within(point.Path, n.PluginsDir)
		if !point.Own && !point.SelfBind && (b.Persistent || b.UserPod != "") {
			t.tracePoint(b, point)
		}
	}
	for _, backings := range n.BackingsIn {
		slices.SortStableFunc(backings, func(a, b Backing) int { return strings.Compare(a.User, b.User) })
	}
}

// Anchor is a directory whose files are deleted with the root or with a pod, and where it is on its file system.
type Anchor struct {
	Path  string
	Place mounttable.Place
}

// tracer is one call of FindBackings.
type tracer struct {
	*Node
	Lookup
	anchors map[mounttable.Device][]Anchor
}

// pathOf returns "" for a place that is not under the root, or was deleted.
func (t tracer) pathOf(place mounttable.Place) string {
	for _, anchor := range slices.Backward(t.anchors[place.Device]) {
		if anchor.Place.Contains(place) && !IsDeleted(place.Path) {
			return dirfd.Join(anchor.Path, place.Path[len(anchor.Place.Path):])
		}
	}
	return ""
}

// IsDeleted takes the Root of a mount, and reports whether that file or directory has been removed.
func IsDeleted(root string) bool { return strings.HasSuffix(root, "//deleted") }

func (t tracer) record(b Backing, place mounttable.Place) {
	if b.Path = t.pathOf(place); b.Path == "" {
		return
	}
	t.BackingsOf[b.User] = append(t.BackingsOf[b.User], b)
	// A pod's subPaths and other mounts of its own files go before those files do.
	if owner := t.PodOf(b.Path); owner != "" && (owner != b.UserPod || b.Persistent || b.Inline) {
		t.BackingsIn[owner] = append(t.BackingsIn[owner], b)
	}
}

func (t tracer) tracePoint(b Backing, point *Point) {
	for _, m := range slices.Concat(point.Layers, point.Hidden) {
		if point.Outer != nil {
			// A recursive bind of the root brings a copy of each pod's mounts.
			place, _ := t.Table.PlaceUnder(m) // the zero place has no path
			if original := t.Points[t.pathOf(place)]; original != nil && original != point {
				continue
			}
		}
		bound := b
		bound.Bind = m
		t.record(bound, m.Content())
		t.traceSources(b, []*mounttable.Mount{m})
	}
}

// traceSources follows the last mount of a chain, each of which has its data in the next.
func (t tracer) traceSources(b Backing, chain []*mounttable.Mount) {
	for _, file := range t.sourcesOf(chain[len(chain)-1]) {
		t.traceFile(b, file, chain)
	}
}

func (t tracer) traceFile(b Backing, file string, chain []*mounttable.Mount) {
	const longestChain = 4
	if holder, resolved := t.resolve(file, chain); holder != nil {
		t.record(b, holder.PlaceOf(resolved))
		if len(chain) < longestChain {
			t.traceSources(b, append(slices.Clip(chain), holder))
		}
	}
}

// sourcesOf returns the paths from which a file system, or a bound device, reads its data.
func (t tracer) sourcesOf(m *mounttable.Mount) []string {
	var files []string
	switch {
	case strings.HasPrefix(m.Source, "/dev/loop"):
		files = []string{t.LoopFile(m.Source)}
	case m.Type == "devtmpfs" && strings.HasPrefix(m.Root, "/loop"):
		files = []string{t.LoopFile("/dev" + m.Root)}
	case m.Type == "overlay":
		for _, option := range mounttable.SplitOptions(m.SuperOptions) {
			switch name, value, _ := strings.Cut(option, "="); name {
			case "upperdir", "lowerdir+", "datadir+":
				files = append(files, value)
			case "lowerdir":
				files = append(files, strings.Split(value, ":")...)
			}
		}
	case m.IsFUSE() || m.Type == "ecryptfs":
		// As in bindfs#/data, and mergerfs' /a:/b.
		files = strings.FieldsFunc(m.Source, func(c rune) bool { return c == '#' || c == ':' })
		if len(files) > 1 && !strings.Contains(files[0], "/") && !strings.Contains(m.Source, "#") {
			return nil // HOST:/PATH is on another machine
		}
	}
	return slices.DeleteFunc(files, func(file string) bool { return !path.IsAbs(file) })
}

// resolve returns the mount that holds a file, and the file's path without symlinks. It looks beneath the mounts in
// except, which came after their sources were opened, and asks nothing of a server or an automounter, which may hang.
func (t tracer) resolve(file string, except []*mounttable.Mount) (holder *mounttable.Mount, resolved string) {
	const mostLinks = 40
	holder, resolved = t.Table.Root(), "/"
	rest, links, blind := path.Clean(file)[1:], 0, false
	for holder != nil && rest != "" {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		dir := resolved
		resolved = dirfd.Join(dir, name)
		for m := t.Table.ChildAt(holder, resolved); m != nil; m = t.Table.ChildAt(holder, resolved) {
			if blind = blind || m.HasServer() || m.Type == "autofs"; slices.Contains(except, m) {
				blind = true
				break
			}
			holder = m
		}
		if blind || holder.Point == resolved || links == mostLinks {
			continue
		}
		if target := t.Link(resolved); target != "" {
			if !path.IsAbs(target) {
				target = dirfd.Join(dir, target)
			}
			holder, resolved, rest, links = t.Table.Root(), "/", path.Join(target, rest)[1:], links+1
		}
	}
	return holder, resolved
}
