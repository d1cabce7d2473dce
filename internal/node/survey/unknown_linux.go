package survey

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/dirfd"
)

// findUnknownFiles walks what a deletion of the root would reach, apart from the pods' directories. Only its mount
// shows where a volume's data is, so after an unmount any file that is not known to be the kubelet's may be a volume's.
func (s *surveyor) findUnknownFiles() {
	s.eachEntry(dirfd.Entry{Dir: s.root.FD, Name: ".", Path: s.Root, DirMount: s.root.Mount}, func(e dirfd.Entry) {
		switch info, err := dirfd.Stat(e.Dir, e.Name); {
		case e.Name == layout.PluginsDir:
			s.eachEntry(e, s.noteUnknownFiles)
		case e.Name == layout.PodsDir:
			s.eachEntry(e, func(inPods dirfd.Entry) {
				if slices.Contains(s.Strays, inPods.Path) {
					s.noteUnknownFiles(inPods)
				}
			})
		case layout.IsOwnDir(e.Name), err == nil && info.Type != unix.S_IFDIR:
			// Each distribution has settings of its own in the root itself.
		default:
			s.noteUnknownFiles(e)
		}
	})
}

// eachEntry visits what a directory holds. It passes over a symlink, which a deletion does not follow, and a mount,
// which a reset takes first.
func (s *surveyor) eachEntry(e dirfd.Entry, visit func(dirfd.Entry)) {
	dir, err := s.Enter(e)
	if Absent(err) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, ErrCovered) {
		return
	}
	var names []string
	if err == nil {
		defer dir.Close()
		names, err = dir.Names()
	}
	if err != nil {
		s.failedToList(e.Path, err)
	}
	for _, name := range names {
		visit(dir.Entry(name))
	}
}

func (s *surveyor) noteUnknownFiles(top dirfd.Entry) {
	// Each level holds a descriptor. What lies deeper counts as a file.
	const named, deepest = 5, 256
	found := UnknownFiles{Dir: top.Path}
	var walk func(e dirfd.Entry, depth int)
	walk = func(e dirfd.Entry, depth int) {
		if point := s.Points[e.Path]; found.More || point.Visible() != nil && !point.SelfBind {
			return
		}
		var st unix.Stat_t
		err := unix.Fstatat(e.Dir, e.Name, &st, unix.AT_SYMLINK_NOFOLLOW)
		switch kind := st.Mode & unix.S_IFMT; {
		case Absent(err):
		case err == nil && kind == unix.S_IFDIR && depth < deepest:
			s.eachEntry(e, func(inner dirfd.Entry) { walk(inner, depth+1) })
		case err == nil && kind != unix.S_IFDIR && (kind != unix.S_IFREG || st.Size == 0 || layout.IsMetadata(e.Path[len(s.Root)+1:])):
			// Sockets, links, locks and the mount points of bound files hold no data.
		case len(found.Files) == named:
			found.More = true
		default:
			found.Files = append(found.Files, e.Path)
		}
	}
	if walk(top, 0); len(found.Files) > 0 {
		s.UnknownFiles = append(s.UnknownFiles, found)
	}
}
