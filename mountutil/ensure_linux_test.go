package mountutil_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

func bindSpec(source, target string, options ...string) mountutil.Spec {
	return mountutil.Spec{Source: source, Target: target, Options: append(options, "bind")}
}

// unmountedDisk returns a device with an ext4 file system.
func unmountedDisk(node *scratchnode.Node) string {
	path := node.MountPoint()
	device := node.Disk(path)
	node.Must(unix.Unmount(path, 0))
	return device
}

func TestEnsureMountedCanBeRepeated(t *testing.T) {
	for name, build := range map[string]func(node *scratchnode.Node) mountutil.Spec{
		"a directory":      func(node *scratchnode.Node) mountutil.Spec { return bindSpec(node.HostDir(), "") },
		"a read-only bind": func(node *scratchnode.Node) mountutil.Spec { return bindSpec(node.HostDir(), "", "ro", "noexec") },
		"a restricted source": func(node *scratchnode.Node) mountutil.Spec {
			return bindSpec(node.Mount("tmpfs", "tmpfs", unix.MS_RDONLY|unix.MS_NOSUID, "", node.Host, "source"), "")
		},
		"a file":   func(node *scratchnode.Node) mountutil.Spec { return bindSpec(node.Write("", node.Host, "file"), "") },
		"a device": func(node *scratchnode.Node) mountutil.Spec { return bindSpec(node.Device(1), "") },
		"a tmpfs": func(*scratchnode.Node) mountutil.Spec {
			return mountutil.Spec{Source: "tmpfs", FSType: "tmpfs", Options: []string{"size=1m,nodev"}, SensitiveOptions: []string{"noatime"}}
		},
		"a disk": func(node *scratchnode.Node) mountutil.Spec {
			return mountutil.Spec{Source: node.Symlink(unmountedDisk(node), node.Base, "by-id"), FSType: "ext4", Options: []string{"defaults", "user"}}
		},
		"a disk of any type": func(node *scratchnode.Node) mountutil.Spec { return mountutil.Spec{Source: unmountedDisk(node)} },
		"an image": func(node *scratchnode.Node) mountutil.Spec {
			scratchnode.NeedRoot(t)
			image := node.Write("", node.Host, "image")
			node.Run("mkfs.ext4", "-q", "-O", "^has_journal", image, "4M")
			return mountutil.Spec{Source: image, FSType: "ext4", Options: []string{"loop"}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
				node := scratchnode.NewNode(t)
				spec := build(node)
				spec.Target = filepath.Join(node.Pod(), "new", "mount")

				for range 2 {
					require.NoError(t, mountutil.EnsureMounted(t.Context(), mounter, spec))
					node.RequireMounted(1, spec.Target)
				}

				// This one is not remembered, as after a restart.
				require.NoError(t, unix.Unmount(spec.Target, 0))
				require.NoError(t, mountutil.EnsureMounted(t.Context(), mounter, mountutil.Spec{Source: "x", Target: node.MountPoint(), FSType: "tmpfs"}))
				require.NoError(t, mountutil.MountContext(t.Context(), mounter, spec))
				spec.Target = node.Symlink(spec.Target, node.Base, "link") + "/"
				require.NoError(t, mountutil.EnsureMounted(t.Context(), mounter, spec))
				assert.Len(t, node.Mounts(filepath.Join(node.Root, "pods")), 2)
			})
		})
	}
}

func TestEnsureMountedLeavesADifferentMount(t *testing.T) {
	node := scratchnode.NewNode(t)
	host, disk, other := node.HostDir("sub/file"), unmountedDisk(node), unmountedDisk(node)
	tmpfs := func(options ...string) mountutil.Spec {
		return mountutil.Spec{Source: "tmpfs", FSType: "tmpfs", Options: options}
	}
	for name, specs := range map[string][2]mountutil.Spec{
		"another directory":  {bindSpec(host, ""), bindSpec(node.HostDir(), "")},
		"a subdirectory":     {bindSpec(host, ""), bindSpec(host+"/sub", "")},
		"another device":     {bindSpec(disk, ""), bindSpec(other, "")},
		"now read-only":      {bindSpec(host, ""), bindSpec(host, "", "ro")},
		"now writable":       {bindSpec(host, "", "ro"), bindSpec(host, "")},
		"now with noexec":    {tmpfs(), tmpfs("noexec")},
		"now without nosuid": {tmpfs("nosuid"), tmpfs()},
		"a sensitive flag":   {tmpfs(), {Source: "tmpfs", FSType: "tmpfs", SensitiveOptions: []string{"mode=0700,ro"}}},
		"another type":       {tmpfs(), {Source: "tmpfs", FSType: "ramfs"}},
		"a bind of a tmpfs":  {tmpfs(), bindSpec(host, "")},
		"another disk":       {{Source: disk}, {Source: other}},
		"a disk as XFS":      {{Source: disk}, {Source: disk, FSType: "xfs"}},
		"a share":            {tmpfs(), {Source: "server.invalid:/export", FSType: "nfs"}},
	} {
		first, second := specs[0], specs[1]
		for how, mount := range map[string]func(context.Context, mountutil.Interface, mountutil.Spec) error{
			"remembered": mountutil.EnsureMounted, "found": mountutil.MountContext,
		} {
			first.Target = node.MountPoint()
			if name == "another device" {
				first.Target = node.Write("", node.Pod(), "device")
			}
			second.Target = first.Target
			require.NoError(t, mount(t.Context(), nil, first), name)
			before := node.Mounts(node.Base)

			assert.ErrorIs(t, mountutil.EnsureMounted(t.Context(), nil, second), mountutil.ErrMismatch, "%s, %s", name, how)

			assert.Equal(t, before, node.Mounts(node.Base))
			node.Must(unix.Unmount(first.Target, 0))
		}
	}
}

func TestEnsureMountedKnowsADiskByAnyName(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.MountPoint()
	device := node.Disk(path)
	var st unix.Stat_t
	node.Must(unix.Stat(device, &st))
	otherNode := filepath.Join(filepath.Dir(device), "again")
	node.Must(unix.Mknod(otherNode, unix.S_IFBLK|0o600, int(st.Rdev)))
	wrapCommand(t, "blkid", `case "$*" in *UUID=ours) echo `+otherNode+`; exit; esac; exit 2`)

	for _, source := range []string{otherNode, "UUID=ours"} {
		assert.NoError(t, mountutil.EnsureMounted(t.Context(), nil, mountutil.Spec{Source: source, Target: path}), source)
	}
	assert.ErrorIs(t, mountutil.EnsureMounted(t.Context(), nil, mountutil.Spec{Source: "UUID=other", Target: path}), mountutil.ErrMismatch)
	assert.NoError(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(otherNode, node.BindFile(device, node.Pod(), "device"))))
}

// mounterFunc mounts in a way of its own, as a helper program does.
type mounterFunc struct {
	mountutil.Interface
	mount func(mountForReal func() error) error
}

func mountingBy(mount func(mountForReal func() error) error) mounterFunc {
	return mounterFunc{mountutil.NewWithoutSystemd(""), mount}
}

func (m mounterFunc) MountSensitive(source, target, fstype string, options, sensitive []string) error {
	return m.mount(func() error { return m.Interface.MountSensitive(source, target, fstype, options, sensitive) })
}

func TestEnsureMountedKnowsAMountThatItsServerNamed(t *testing.T) {
	node := scratchnode.NewNode(t)
	spec := mountutil.Spec{Source: "bucket", Target: node.MountPoint(), FSType: "s3", Options: []string{"noatime"}}
	mounter := mountingBy(func(func() error) error { node.HealthyFUSE(spec.Target); return nil })

	for range 2 {
		require.NoError(t, mountutil.EnsureMounted(t.Context(), mounter, spec))
	}
	spec.Source = "another bucket"
	assert.ErrorIs(t, mountutil.EnsureMounted(t.Context(), mounter, spec), mountutil.ErrMismatch)
	node.RequireMounted(1, spec.Target)
}

func TestEnsureMountedReplacesADeadMount(t *testing.T) {
	for name, kill := range deaths {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			host, path := node.HostDir("db"), node.Fill(node.MountPoint(), "beneath")
			kill(node, path)

			require.ErrorIs(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(host+"-missing", path)), os.ErrNotExist)
			node.RequireMounted(1, path)
			require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(host, path)))

			node.RequireMounted(1, path)
			assert.FileExists(t, filepath.Join(path, "db"))
			node.Must(unix.Unmount(path, 0))
			node.RequireIntact(host, path)
		})
	}
}

func TestEnsureMountedPublishesNoDeadSource(t *testing.T) {
	for name, kill := range deaths {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			staged, path := node.CSIStaged("pv"), filepath.Join(node.Pod(), "mount")
			kill(node, staged)

			assert.ErrorContains(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(staged, path)), "dead")

			node.RequireGone(path)
		})
	}
}

func TestEnsureMountedBringsBackAFailedDiskOnceItsLastMountHasGone(t *testing.T) {
	node := scratchnode.NewNode(t)
	staged := node.CSIStaged("pv")
	spec := mountutil.Spec{Source: node.Disk(staged), Target: staged, FSType: "ext4"}
	node.Fill(staged, "dir/db")
	node.Run("sync", "--file-system", staged)
	published := node.Bind(staged, node.MountPoint())
	node.ShutDownDisk(staged)

	fresh := filepath.Join(node.Pod(), "mount")
	assert.ErrorContains(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(staged+"/dir", fresh)), "dead")
	node.RequireGone(fresh)
	assert.ErrorContains(t, mountutil.EnsureMounted(t.Context(), nil, spec), "still mounted elsewhere")

	require.NoError(t, mountutil.Cleanup(t.Context(), published, nil))
	require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, spec))
	node.RequireIntact(staged)
}

func TestEnsureMountedLeavesAHungMountAndWaitsForASlowOne(t *testing.T) {
	t.Parallel()
	node := scratchnode.NewNode(t)
	hung := node.HungFUSE(node.CSIStaged("hung"))
	spec := bindSpec(hung.Path, node.Bind(hung.Path, node.MountPoint()))

	err := mountutil.EnsureMounted(soon(t), nil, spec)

	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, mountutil.ErrMismatch)
	node.RequireMounted(1, spec.Target)
	assert.True(t, hung.Connected())

	slow := node.SlowFUSE(2100*time.Millisecond, node.MountPoint()).Path
	assert.NoError(t, mountutil.EnsureMounted(t.Context(), nil, mountutil.Spec{Source: "faults", Target: slow, FSType: "fuse"}))
}

func TestConcurrentCallersMakeOneMount(t *testing.T) {
	node := scratchnode.NewNode(t)
	sources, pod := []string{node.HostDir(), node.HostDir()}, node.Pod()
	targets := []string{filepath.Join(pod, "mount"), node.Symlink(pod, node.Base, "link") + "//mount"}
	results := make([]error, 32)
	var callers sync.WaitGroup
	for i := range results {
		callers.Add(1)
		go func() {
			defer callers.Done()
			results[i] = mountutil.EnsureMounted(t.Context(), nil, bindSpec(sources[i%2], targets[i/2%2]))
		}()
	}
	callers.Wait()

	node.RequireMounted(1, targets[0])
	for i, err := range results {
		if strings.HasSuffix(sources[i%2], node.Mounts(pod)[0].Root) {
			assert.NoError(t, err)
		} else {
			assert.ErrorIs(t, err, mountutil.ErrMismatch)
		}
	}
}

// ensureInContainer binds args[0] on args[1] read-only.
func ensureInContainer(args []string, ready func()) error {
	if err := mountutil.EnsureMounted(context.Background(), nil, bindSpec(args[0], args[1], "ro")); err != nil {
		return err
	}
	ready()
	return nil
}

func init() { scratchnode.Register("ensure", ensureInContainer) }

func TestADriversNextContainerKnowsItsReadOnlyBind(t *testing.T) {
	node := scratchnode.NewNode(t)
	staged, path := node.Tmpfs(node.CSIStaged("pv")), filepath.Join(node.Pod(), "mount")

	for range 2 {
		require.NoError(t, node.StartContainer("ensure", staged, path).Wait())
		require.Len(t, node.Mounts(path), 1)
		require.True(t, strings.HasPrefix(node.Mounts(path)[0].Options, "rw"), "the host's copy is writable")
		time.Sleep(50 * time.Millisecond) // a process's start is known to 10 ms
	}
}

func TestEnsureMountedWorksOnAFake(t *testing.T) {
	fake := mountutil.NewFakeMounter(nil)
	spec := mountutil.Spec{Source: "/dev/fake", Target: filepath.Join(t.TempDir(), "mount"), FSType: "ext4"}

	for range 2 {
		require.NoError(t, mountutil.EnsureMounted(t.Context(), fake, spec))
	}

	assert.Len(t, fake.GetLog(), 1)
}

var mountCalls = map[string]func(context.Context, mountutil.Interface, mountutil.Spec) error{
	"MountContext": mountutil.MountContext, "EnsureMounted": mountutil.EnsureMounted,
}

// giveUpOn makes a call whose context ends while it mounts, and returns what lets that mount land.
func giveUpOn(t *testing.T, call func(context.Context, mountutil.Interface, mountutil.Spec) error, spec mountutil.Spec) (land func()) {
	ctx, cancel := context.WithCancel(t.Context())
	release, landed := make(chan struct{}), make(chan error)
	late := mountingBy(func(mountForReal func() error) error {
		cancel()
		<-release
		landed <- mountForReal()
		return nil
	})
	require.ErrorIs(t, call(ctx, late, spec), context.Canceled)
	return func() {
		close(release)
		require.NoError(t, <-landed)
		// Any later call for the target waits its turn.
		failing := mountingBy(func(func() error) error { return errors.ErrUnsupported })
		require.ErrorIs(t, mountutil.MountContext(t.Context(), failing, spec), errors.ErrUnsupported)
	}
}

func TestAMountThatLandsLateIsUndone(t *testing.T) {
	for name, call := range mountCalls {
		for _, kind := range []string{"bind", "rbind"} {
			t.Run(name+" "+kind, func(t *testing.T) {
				node := scratchnode.NewNode(t)
				host, path := node.HostDir("db"), node.MountPoint()
				node.Fill(node.Tmpfs(host, "child"), "file")
				before := node.Mounts(node.Base)

				giveUpOn(t, call, mountutil.Spec{Source: host, Target: path, Options: []string{kind}})()

				assert.Equal(t, before, node.Mounts(node.Base))
				assert.DirExists(t, path)
				node.RequireIntact(host, filepath.Join(host, "child"))
			})
		}
	}
}

func TestUndoingALateMountTakesNoOtherLayer(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.Fill(node.Tmpfs(node.MountPoint()), "earlier")
	giveUpOn(t, mountutil.MountContext, bindSpec(node.HostDir(), path))()
	giveUpOn(t, mountutil.MountContext, mountutil.Spec{Source: "tmpfs", Target: path, FSType: "tmpfs", Options: []string{"remount", "size=1m"}})()
	node.RequireMounted(1, path)
	node.RequireIntact(path)

	path = node.MountPoint()
	land := giveUpOn(t, mountutil.MountContext, bindSpec(node.HostDir(), path))
	node.Fill(node.Tmpfs(path), "meanwhile")
	land()
	node.RequireMounted(1, path)
	node.RequireIntact(path)
}

func TestARetryWaitsForTheMountThatItGaveUpOn(t *testing.T) {
	node := scratchnode.NewNode(t)
	spec := bindSpec(node.HostDir(), node.MountPoint())
	land := giveUpOn(t, mountutil.EnsureMounted, spec)

	assert.ErrorIs(t, mountutil.EnsureMounted(within(t, 50*time.Millisecond), nil, spec), context.DeadlineExceeded)
	node.RequireMounted(0, spec.Target)
	retried := make(chan error)
	go func() { retried <- mountutil.EnsureMounted(t.Context(), nil, spec) }()
	land()

	require.NoError(t, <-retried)
	node.RequireMounted(1, spec.Target)
}

func TestABadSpecChangesNothing(t *testing.T) {
	node := scratchnode.NewNode(t)
	host, pod := node.HostDir(), node.Pod()
	target := filepath.Join(pod, "new", "mount")
	t.Chdir(pod)
	expired := within(t, 0)
	before := node.Mounts(node.Base)
	for name, call := range mountCalls {
		for want, spec := range map[string]mountutil.Spec{
			"the path is empty":        bindSpec(host, ""),
			"the path is not absolute": bindSpec(host, "mount"),
			"the root directory":       bindSpec(host, "/"),
			"the source is empty":      {Target: target, FSType: "tmpfs"},
			"must be absolute":         bindSpec(".", target),
			"missing: no such file":    bindSpec(host+"/missing", target),
			"sdz: no such file":        {Source: host + "/sdz", Target: target, FSType: "ext4"},
			"mount failed":             {Source: "tmpfs", Target: target, FSType: "tmpfs", Options: []string{"nonsense"}},
		} {
			assert.ErrorContains(t, call(t.Context(), nil, spec), want, name)
		}
		assert.ErrorIs(t, call(expired, nil, bindSpec(host, target)), context.DeadlineExceeded, name)
	}
	assert.Equal(t, before, node.Mounts(node.Base))
	node.RequireGone(filepath.Dir(target))
}

func TestAnotherMountersErrorLosesItsSecrets(t *testing.T) {
	node := scratchnode.NewNode(t)
	spec := mountutil.Spec{Source: "//server.invalid/share", Target: node.MountPoint(), FSType: "cifs", SensitiveOptions: []string{"password=hunter2"}}
	talkative := mountingBy(func(func() error) error {
		return fmt.Errorf("%w: %w", unix.EACCES, mountutil.NewMountError(mountutil.FormatFailed, "hunter2 was refused"))
	})
	for name, call := range mountCalls {
		err := call(t.Context(), talkative, spec)

		var kind mountutil.MountError
		require.ErrorAs(t, err, &kind, name)
		assert.Equal(t, mountutil.FormatFailed, kind.Type)
		assert.ErrorIs(t, err, unix.EACCES)
		assert.ErrorContains(t, err, "<masked> was refused")
		assert.NotContains(t, fmt.Sprintf("%+v %v", err, kind), "hunter2")
	}
}

func TestAMismatchNamesNoSensitiveFlag(t *testing.T) {
	node := scratchnode.NewNode(t)
	spec := mountutil.Spec{Source: "tmpfs", Target: node.Tmpfs(node.MountPoint()), FSType: "tmpfs", SensitiveOptions: []string{"noexec"}}

	err := mountutil.EnsureMounted(t.Context(), nil, spec)

	require.ErrorIs(t, err, mountutil.ErrMismatch)
	assert.NotContains(t, err.Error(), "noexec")
}

func TestEnsureMountedDoesNotTrustAMounterThatMountsNothing(t *testing.T) {
	node := scratchnode.NewNode(t)
	spec := bindSpec(node.HostDir(), filepath.Join(node.Pod(), "mount"))

	require.ErrorContains(t, mountutil.EnsureMounted(t.Context(), mountingBy(func(func() error) error { return nil }), spec), "nothing is mounted")

	node.RequireGone(spec.Target)
}

func TestAMountThatIsSlowerThanEveryDeadlineLandsForARetry(t *testing.T) {
	node := scratchnode.NewNode(t)
	spec := bindSpec(node.HostDir(), node.MountPoint())
	slow := mountingBy(func(mountForReal func() error) error {
		time.Sleep(1500 * time.Millisecond)
		return mountForReal()
	})

	node.Eventually("a retry succeeds", func() bool { return mountutil.EnsureMounted(within(t, time.Second), slow, spec) == nil })

	node.RequireMounted(1, spec.Target)
}

func TestADeadVolumeIsNotReplacedByItsBareStagingPath(t *testing.T) {
	node := scratchnode.NewNode(t)
	path := node.DeadFUSE(node.MountPoint()).Path

	require.ErrorContains(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(node.CSIStaged("pv"), path)), "stage the volume again")

	assert.Equal(t, "fuse.faults", node.Mounts(path)[0].Type)
}

func TestEnsureMountedTellsTheDirectoriesOfADiskApart(t *testing.T) {
	node := scratchnode.NewNode(t)
	staged := node.CSIStaged("pv")
	whole := mountutil.Spec{Source: node.Disk(staged), Target: node.Bind(node.Mkdir(staged, "dir"), node.MountPoint()), FSType: "ext4"}
	require.ErrorIs(t, mountutil.EnsureMounted(t.Context(), nil, whole), mountutil.ErrMismatch)

	device, top := node.Device(128), node.MountPoint()
	node.Run("mkfs.btrfs", "-q", device)
	node.Mount(device, "btrfs", 0, "", top)
	node.Run("btrfs", "subvolume", "create", top+"/a")
	node.Run("btrfs", "subvolume", "create", top+"/b")
	spec := mountutil.Spec{Source: device, Target: node.MountPoint(), FSType: "btrfs", Options: []string{"subvol=a"}}
	for range 2 {
		require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, spec))
	}
	spec.Options = []string{"subvol=b"}
	assert.ErrorIs(t, mountutil.EnsureMounted(t.Context(), nil, spec), mountutil.ErrMismatch)
}
