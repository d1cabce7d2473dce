package subpath_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/subpath"
)

func TestMain(m *testing.M) { scratchnode.Main(m) }

// pod has one volume, with a directory "sub" and a file "file".
type pod struct {
	*scratchnode.Node
	subpath.Interface
	t           *testing.T
	dir, volume string
}

func newPod(t *testing.T, variants ...scratchnode.Variant) *pod {
	p := &pod{Node: scratchnode.NewNode(t, variants...), Interface: subpath.New(mountutil.New("")), t: t}
	p.dir = p.Pod()
	p.volume = p.Fill(p.Tmpfs(p.dir, "volumes", "kubernetes.io~nfs", "data"), "sub/table", "file")
	return p
}

func (p *pod) request(path string) subpath.Subpath {
	return subpath.Subpath{Path: filepath.Join(p.volume, path), VolumeName: "data", VolumePath: p.volume, PodDir: p.dir, ContainerName: "app"}
}

func (p *pod) prepare(path string) string {
	p.t.Helper()
	target, cleanup, err := p.PrepareSafeSubpath(p.request(path))
	require.NoError(p.t, err)
	require.Nil(p.t, cleanup)
	return target
}

func (p *pod) clean() {
	p.t.Helper()
	require.NoError(p.t, p.CleanSubPaths(p.dir, "data"))
	p.RequireGone(filepath.Join(p.dir, "volume-subpaths"))
}

func requireSameFile(t *testing.T, want, have string) {
	t.Helper()
	a, err := os.Stat(want)
	require.NoError(t, err)
	b, err := os.Stat(have)
	require.NoError(t, err)
	require.True(t, os.SameFile(a, b), "%s does not show %s", have, want)
}

func TestPrepareAndClean(t *testing.T) {
	for name, mounter := range map[string]mount.Interface{"ours": mountutil.New(""), "upstream": mount.New("")} {
		for _, path := range []string{"sub", "file", ".", "link", "fifo"} {
			t.Run(name+" "+path, func(t *testing.T) {
				p := newPod(t)
				p.Interface = subpath.New(mounter)
				p.Symlink("sub", p.volume, "link")
				p.Must(unix.Mkfifo(filepath.Join(p.volume, "fifo"), 0o600))

				target := p.prepare(path)

				assert.Equal(t, filepath.Join(p.dir, "volume-subpaths", "data", "app", "0"), target)
				p.RequireMounted(1, target)
				requireSameFile(t, filepath.Join(p.volume, path), target)
				p.clean()
				p.RequireIntact(p.volume)
			})
		}
	}
}

func TestCleanLeavesOtherVolumes(t *testing.T) {
	p := newPod(t)
	p.prepare("sub")
	other := p.Bind(p.HostDir(), p.dir, "volume-subpaths", "other", "app", "1")

	require.NoError(t, p.CleanSubPaths(p.dir, "data"))
	require.NoError(t, p.CleanSubPaths(p.dir, "data"))
	require.NoError(t, p.CleanSubPaths(p.dir+"-gone", "data"))

	p.RequireGone(filepath.Join(p.dir, "volume-subpaths", "data"))
	p.RequireMounted(1, other)
}

func TestCleanRemovesWhateverIsOnTheTarget(t *testing.T) {
	for name, spoil := range map[string]func(p *pod, target string){
		"the same bind again": func(p *pod, target string) { p.Bind(filepath.Join(p.volume, "sub"), target) },
		"another mount":       func(p *pod, target string) { p.Propagate(unix.MS_PRIVATE, target); p.Tmpfs(target) },
		"a hung mount":        func(p *pod, target string) { p.Must(unix.Unmount(target, 0)); p.HungFUSE(target) },
		"a dead mount":        func(p *pod, target string) { p.Must(unix.Unmount(target, 0)); p.DeadFUSE(target) },
		"a stray file":        func(p *pod, target string) { p.Write("", target, "..", "..", "stray") },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			before := p.Mounts(p.Base)
			spoil(p, p.prepare("sub"))

			p.clean()

			p.RequireIntact(p.volume)
			assert.Equal(t, before, p.Mounts(p.Base))
		})
	}
}

func TestCleanRemovesAHiddenTarget(t *testing.T) {
	p := newPod(t, scratchnode.PrivateRoot)
	p.prepare("sub")
	p.HideMounts()
	link := p.Symlink(p.Root, p.Base, "link")

	require.NoError(t, p.CleanSubPaths(filepath.Join(link, "pods", filepath.Base(p.dir))+"/", "data"))

	p.RequireGone(filepath.Join(p.dir, "volume-subpaths"))
	p.Must(unix.Unmount(p.Root, 0))
	p.RequireIntact(p.volume)
}

func TestCleanEntersNoMountAndFollowsNoSymlinkInTheLayout(t *testing.T) {
	for _, level := range []string{"volume-subpaths", "volume-subpaths/data", "volume-subpaths/data/app"} {
		p := newPod(t)
		host := p.HostDir("0", "app/0", "data/app/0")
		p.Bind(host, p.dir, level)
		p.clean()

		p.Symlink(host, p.dir, level)
		require.NoError(t, p.CleanSubPaths(p.dir, "data"))

		p.RequireIntact(host)
	}
}

func TestCleanKeepsFilesBeneathATargetAndRemovesTheRest(t *testing.T) {
	p := newPod(t)
	first := p.Fill(p.Mkdir(p.dir, "volume-subpaths", "data", "a", "0"), "written")
	p.Tmpfs(first)
	second := p.prepare("sub")

	require.ErrorIs(t, p.CleanSubPaths(p.dir, "data"), mountutil.ErrNotEmpty)

	p.RequireIntact(first)
	p.RequireGone(second)
}

// debugfs has an automount, which behaves as an NFS referral does. Nothing is ever deleted there.
func newPodOnTrigger(t *testing.T) *pod {
	p := newPod(t)
	scratchnode.NeedRoot(t)
	p.volume = p.Mount("debugfs", "debugfs", 0, "", p.Base, "debugfs")
	var st unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, p.volume+"/tracing", unix.AT_NO_AUTOMOUNT, 0, &st) != nil || st.Attributes&unix.STATX_ATTR_AUTOMOUNT == 0 {
		scratchnode.Skip(t, "an automount in debugfs")
	}
	return p
}

func TestPrepareOnAnAutomountTriggerStacksNothing(t *testing.T) {
	p := newPodOnTrigger(t)

	target := p.prepare("tracing")
	_, err := os.ReadDir(target)

	require.NoError(t, err)
	p.RequireMounted(1, target)
	p.clean()
}

func TestCleanRemovesABindOfATriggerAndItsAutomount(t *testing.T) {
	p := newPodOnTrigger(t)
	trigger, err := os.OpenFile(p.volume+"/tracing", unix.O_PATH, 0)
	require.NoError(t, err)
	target := p.Bind("/proc/self/fd/"+strconv.Itoa(int(trigger.Fd())), p.dir, "volume-subpaths", "data", "app", "0")
	require.NoError(t, trigger.Close())
	_, err = os.ReadDir(target)
	require.NoError(t, err)
	p.RequireMounted(2, target)

	p.clean()
}

func TestPrepareAgainLeavesOneMountOfTheRightSource(t *testing.T) {
	replace := func(p *pod, _ string) {
		p.Must(os.Rename(filepath.Join(p.volume, "sub"), filepath.Join(p.volume, "old")))
		p.Mkdir(p.volume, "sub")
	}
	for name, change := range map[string]func(p *pod, target string){
		"unchanged": func(*pod, string) {},
		"replaced":  replace,
		"now a file": func(p *pod, _ string) {
			p.Must(os.RemoveAll(filepath.Join(p.volume, "sub")))
			p.Write("", p.volume, "sub")
		},
		"stacked":   func(p *pod, target string) { p.Bind(filepath.Join(p.volume, "sub"), target) },
		"unmounted": func(p *pod, target string) { p.Must(unix.Unmount(target, unix.MNT_DETACH)) },
		"hung":      func(p *pod, target string) { p.Must(unix.Unmount(target, unix.MNT_DETACH)); p.HungFUSE(target) },
	} {
		for _, grip := range []scratchnode.Grip{scratchnode.Nothing, scratchnode.WorkingDirectory} {
			t.Run(name+" held by "+string(grip), func(t *testing.T) {
				p := newPod(t)
				target := p.prepare("sub")
				p.Hold(scratchnode.Here, grip, target)
				change(p, target)

				assert.Equal(t, target, p.prepare("sub"))

				assert.Len(t, p.Mounts(filepath.Dir(target)), 1)
				requireSameFile(t, filepath.Join(p.volume, "sub"), target)
			})
		}
	}
}

func TestPrepareAgainKeepsAHeldDiskOnRecord(t *testing.T) {
	p := newPod(t)
	device := p.Disk(p.volume)
	sub := p.Mkdir(p.volume, "sub")
	holder := p.Hold(scratchnode.Here, scratchnode.WorkingDirectory, p.prepare("sub"))
	p.Must(os.Rename(sub, sub+"-old"))
	p.Mkdir(sub)

	target := p.prepare("sub")

	p.RequireMounted(1, target)
	requireSameFile(t, sub, target)
	var busy *mountutil.BusyError
	require.ErrorAs(t, p.CleanSubPaths(p.dir, "data"), &busy)
	holder.Stop()
	p.clean()
	p.Must(unix.Unmount(p.volume, 0))
	assert.False(t, p.Claimed(device))
}

func TestPrepareRefusesAnEscape(t *testing.T) {
	p := newPod(t)
	host := p.HostDir("etc/shadow")
	p.Symlink(host, p.volume, "out")
	p.Symlink("../../../../../..", p.volume, "sub", "up")
	p.Mkdir(p.volume + "-sibling")

	for _, path := range []string{"out", "out/etc/shadow", "sub/up", "..", "../data-sibling"} {
		_, _, err := p.PrepareSafeSubpath(p.request(path))
		assert.ErrorContains(t, err, "outside of the allowed base", path)
	}
	p.RequireGone(filepath.Join(p.dir, "volume-subpaths"))
}

// swapper replaces the subPath with a symlink at the last moment before the mount.
type swapper struct {
	mount.Interface
	swap func()
}

func (s swapper) MountSensitiveWithoutSystemdWithMountFlags(source, target, fstype string, options, sensitive, flags []string) error {
	s.swap()
	return s.Interface.MountSensitiveWithoutSystemdWithMountFlags(source, target, fstype, options, sensitive, flags)
}

func TestPrepareBindsWhatItCheckedDespiteALateSymlink(t *testing.T) {
	for _, mounter := range []mount.Interface{mountutil.New(""), mount.New("")} {
		p := newPod(t)
		moved := filepath.Join(p.volume, "moved")
		p.Interface = subpath.New(swapper{mounter, func() {
			p.Must(os.Rename(filepath.Join(p.volume, "sub"), moved))
			p.Symlink(p.Host, p.volume, "sub")
		}})

		requireSameFile(t, moved, p.prepare("sub"))
	}
}

func TestBadInputChangesNothing(t *testing.T) {
	p := newPod(t)
	for name, spoil := range map[string]func(*subpath.Subpath){
		"volume that leads out":  func(s *subpath.Subpath) { s.VolumeName = "a/../../volumes" },
		"volume is ..":           func(s *subpath.Subpath) { s.VolumeName = ".." },
		"no volume":              func(s *subpath.Subpath) { s.VolumeName = "" },
		"container with a slash": func(s *subpath.Subpath) { s.ContainerName = "../../x" },
		"negative index":         func(s *subpath.Subpath) { s.VolumeMountIndex = -1 },
		"relative pod":           func(s *subpath.Subpath) { s.PodDir = "pod" },
		"no path":                func(s *subpath.Subpath) { s.Path = "" },
		"no volume path":         func(s *subpath.Subpath) { s.VolumePath = "" },
		"missing path":           func(s *subpath.Subpath) { s.Path += "-missing" },
	} {
		request := p.request("sub")
		spoil(&request)
		_, _, err := p.PrepareSafeSubpath(request)
		assert.Error(t, err, name)
	}
	p.RequireGone(filepath.Join(p.dir, "volume-subpaths"))

	target := p.prepare("sub")
	for _, volume := range []string{"", ".", "/", "..", "data/..", "../volumes", "/../volumes"} {
		assert.ErrorContains(t, p.CleanSubPaths(p.dir, volume), "not valid")
	}
	for _, dir := range []string{"", "pod", "/"} {
		assert.ErrorContains(t, p.CleanSubPaths(dir, "data"), "pod directory")
	}
	p.RequireMounted(1, target)
}

func TestSafeMakeDirGivesEachNewDirectoryTheMode(t *testing.T) {
	p := newPod(t)
	p.Symlink("sub", p.volume, "link")
	const mode = 0o777 | fs.ModeSetgid | fs.ModeSticky

	require.NoError(t, p.SafeMakeDir("link/a/b", p.Symlink(p.volume, p.Base, "base"), mode))
	require.NoError(t, p.SafeMakeDir("sub/a", p.volume, 0o700))

	for path, want := range map[string]fs.FileMode{"sub": 0o755, "sub/a": mode, "sub/a/b": mode} {
		info, err := os.Lstat(filepath.Join(p.volume, path))
		require.NoError(t, err)
		assert.Equal(t, want|fs.ModeDir, info.Mode(), path)
	}
}

func TestSafeMakeDirMakesNothingOutside(t *testing.T) {
	p := newPod(t)
	host := p.HostDir()
	p.Symlink(host, p.volume, "out")
	p.Symlink(filepath.Join(host, "new"), p.volume, "dangling")

	for _, path := range []string{"out/new", "dangling", "dangling/deeper", "../new", "file", "file/below"} {
		assert.Error(t, p.SafeMakeDir(path, p.volume, 0o755), path)
	}
	assert.Error(t, p.SafeMakeDir("new", "relative", 0o755))

	assert.NoDirExists(t, filepath.Join(host, "new"))
	assert.NoDirExists(t, filepath.Join(p.volume, "..", "new"))
}
