package scratchnode

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Listed is a line of mountinfo.
type Listed struct {
	ID, Device, Root, Point, Options, Type, Source, SuperOptions string
}

var unescaper = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// Mounts returns what the kernel lists at or under a path.
func (n *Node) Mounts(path string) []Listed {
	n.t.Helper()
	return n.MountsOf(os.Getpid(), path)
}

// MountsOf is Mounts in the namespace of a process or a thread.
func (n *Node) MountsOf(task int, path string) []Listed {
	n.t.Helper()
	return n.treeOf(task, path).Mounts
}

func (n *Node) treeOf(task int, path string) Tree {
	n.t.Helper()
	text, err := os.ReadFile("/proc/" + strconv.Itoa(task) + "/mountinfo")
	n.Must(err)
	tree := Tree{Parents: map[string]string{}, Tags: map[string][]string{}}
	for line := range strings.Lines(string(text)) {
		if !strings.Contains(line, `\`) && !strings.Contains(line, path) {
			continue
		}
		fields := strings.Split(strings.TrimSuffix(line, "\n"), " ")
		tail := fields[6+slices.Index(fields[6:], "-"):]
		if point := unescaper.Replace(fields[4]); within(point, path) {
			tree.Parents[fields[0]], tree.Tags[fields[0]] = fields[1], fields[6:len(fields)-len(tail)]
			tree.Mounts = append(tree.Mounts, Listed{
				ID: fields[0], Device: fields[2], Root: unescaper.Replace(fields[3]), Point: point, Options: fields[5],
				Type: tail[1], Source: tail[2], SuperOptions: tail[3],
			})
		}
	}
	return tree
}

// MountsOutside returns the node's mounts that are neither at nor under a path.
func (n *Node) MountsOutside(path string) []Listed {
	n.t.Helper()
	return slices.DeleteFunc(n.Mounts(n.Base), func(m Listed) bool { return within(m.Point, path) })
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// Exists reports whether path names a directory entry. It does not wait for a mount there.
func (n *Node) Exists(path string) bool {
	n.t.Helper()
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return false
	}
	n.Must(err)
	n.Must(unix.Close(fd))
	return true
}

// RequireGone ends the test unless the kernel lists no mount at or under path, and path does not exist.
func (n *Node) RequireGone(path string) {
	n.t.Helper()
	if mounts := n.Mounts(path); len(mounts) > 0 {
		n.t.Fatalf("mounts are left under %q: %q", path, mounts)
	}
	if n.Exists(path) {
		n.t.Fatalf("%q still exists", path)
	}
}

// RequireMounted ends the test unless the kernel lists so many mounts at exactly that path.
func (n *Node) RequireMounted(layers int, path ...string) {
	n.t.Helper()
	point := filepath.Join(path...)
	mounts := slices.DeleteFunc(n.Mounts(point), func(m Listed) bool { return m.Point != point })
	if len(mounts) != layers {
		n.t.Fatalf("want %d mounts at %q, have %q", layers, point, mounts)
	}
}

// Lost returns the files that HostDir or Fill wrote in dir, and that are now missing or changed.
func (n *Node) Lost(dir string) []string {
	n.t.Helper()
	if len(n.contents[dir]) == 0 {
		n.t.Fatalf("no files were written in %q", dir)
	}
	var lost []string
	for name, want := range n.contents[dir] {
		if have, err := os.ReadFile(filepath.Join(dir, name)); err != nil || string(have) != want {
			lost = append(lost, name)
		}
	}
	return lost
}

// RequireIntact ends the test if a file that HostDir or Fill wrote in one of the directories is lost.
func (n *Node) RequireIntact(dirs ...string) {
	n.t.Helper()
	for _, dir := range dirs {
		if lost := n.Lost(dir); len(lost) > 0 {
			n.t.Fatalf("files were lost in %q: %q", dir, lost)
		}
	}
}

// Tree is a namespace's mounts, with the ID of each one's parent, and its propagation tags such as "shared:5".
type Tree struct {
	Mounts  []Listed
	Parents map[string]string
	Tags    map[string][]string
}

// TreeOf returns the node's mounts in the namespace of a process or a thread.
func (n *Node) TreeOf(task int) Tree {
	n.t.Helper()
	return n.treeOf(task, n.Base)
}
