package conformance_test

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// scene is one cell of the matrix: a node with something at path.
type scene struct {
	*scratchnode.Node
	pod, path string
	// data is a directory with files that no call should lose, if the state has one.
	data string
	// stalled is the server at path, if that is hung.
	stalled *scratchnode.FUSE
}

// state is something that a call can find at a path.
type state struct {
	name  string
	build func(s *scene)
	// waits says that calls spend their time waiting, and so run side by side.
	waits bool
}

// volume mounts a healthy volume of the host, which has files.
func (s *scene) volume(path string) string {
	s.data = s.HostDir("db")
	return s.Bind(s.data, path)
}

var healthy = state{name: "healthy", build: func(s *scene) { s.volume(s.path) }}

var states = []state{
	{name: "absent", build: func(*scene) {}},
	{name: "plain", build: func(s *scene) { s.Mkdir(s.path) }},
	{name: "plain with files", build: func(s *scene) { s.data = s.Fill(s.Mkdir(s.path), "db") }},
	{name: "file", build: func(s *scene) { s.Write("", s.path) }},
	{name: "below a file", build: func(s *scene) {
		s.Must(os.Remove(filepath.Dir(s.path)))
		s.Write("", filepath.Dir(s.path))
	}},
	{name: "symlink", build: func(s *scene) { s.Symlink(s.volume(filepath.Join(s.Root, "elsewhere")), s.path) }},
	{name: "dangling symlink", build: func(s *scene) { s.Symlink(filepath.Join(s.Host, "nowhere"), s.path) }},
	healthy,
	{name: "busy", build: func(s *scene) { s.Hold(scratchnode.Here, scratchnode.WorkingDirectory, s.volume(s.path)) }},
	{name: "stacked", build: func(s *scene) {
		s.Propagate(unix.MS_PRIVATE, s.volume(s.path))
		s.Bind(s.data, s.path)
	}},
	{name: "nested", build: func(s *scene) { s.Tmpfs(s.Tmpfs(s.path), "child") }},
	{name: "device", build: func(s *scene) { s.BindFile(s.Device(1), s.path) }},
	{name: "deleted source", build: func(s *scene) {
		source := s.Write("", s.Host, "source")
		s.BindFile(source, s.path)
		s.Must(os.Remove(source))
	}},
	{name: "escaped name", build: func(s *scene) { s.Mount("a name", "tmpfs", 0, "", s.path) }},
	{name: "slow", waits: true, build: func(s *scene) { s.SlowFUSE(2100*time.Millisecond, s.path) }},
	{name: "hung", waits: true, build: func(s *scene) { s.stalled = s.StalledFUSE(s.path) }},
	{name: "dead", build: func(s *scene) { s.DeadFUSE(s.path) }},
	{name: "dead behind its cache", build: func(s *scene) { s.CachingFUSE(s.path).Kill() }},
	{name: "stale", build: func(s *scene) { s.ErringFUSE(unix.ESTALE, s.path) }},
	{name: "shut-down XFS", build: func(s *scene) { s.XFSDisk(s.path); s.ShutDownDisk(s.path) }},
	{name: "shut-down ext4", build: func(s *scene) { s.Disk(s.path); s.ShutDownDisk(s.path) }},
	{name: "read-only after errors", build: func(s *scene) { s.Disk(s.path); s.FailToReadOnly(s.path) }},
	{name: "another user's FUSE", build: func(s *scene) { s.ServedFUSE(scratchnode.Server{UID: 1000}, s.path) }},
}

// isFile asks only what the kernel has cached.
func (s *scene) isFile() bool {
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, s.path, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &st)
	return err == nil && st.Mode&unix.S_IFMT != unix.S_IFDIR
}

// bindAgain gives the mount at path a second mount point. The kernel refuses that for a deleted source.
func (s *scene) bindAgain() {
	second := filepath.Join(s.Root, "second")
	if s.isFile() {
		s.Write("", second)
	} else {
		s.Mkdir(second)
	}
	if err := unix.Mount(s.path, second, "", unix.MS_BIND, ""); err != unix.ENOENT { //nolint:errorlint // a bare errno
		s.Must(err)
	}
}

// attach gives the path a loop device, if it can have one.
func (s *scene) attach() {
	if s.isFile() {
		s.Losetup(s.path)
	}
}
