package mountutil_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/teardown/evict"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

func TestNothingIsPublishedFromABareStagingPath(t *testing.T) {
	withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
		node := scratchnode.NewNode(t)
		staged, target := node.CSIStaged("pv"), filepath.Join(node.Pod(), "mount")
		blockStaged := node.Mkdir(node.Root, "plugins/kubernetes.io/csi/volumeDevices/staging/pv")
		for _, source := range []string{
			staged, node.Mkdir(staged, "vol", "sub"), node.Symlink(staged, node.Base, "link"), node.Write("", blockStaged, "vol"),
			node.Mkdir(node.Root, "plugins/kubernetes.io/csi/pv/old/globalmount"),
		} {
			assert.ErrorContains(t, mountutil.EnsureMounted(t.Context(), mounter, bindSpec(source, target)), "stage the volume again", source)
			node.RequireGone(target)
		}

		inner := node.Tmpfs(staged, "vol")
		for _, source := range []string{inner, node.Mkdir(inner, "sub"), node.BindFile(node.Device(1), blockStaged, "vol"), node.EmptyDir()} {
			assert.NoError(t, mountutil.EnsureMounted(t.Context(), mounter, bindSpec(source, filepath.Join(node.Pod(), "mount"))), source)
		}
	})
}

func TestAFakeMayPublishWhatItHasStaged(t *testing.T) {
	node := scratchnode.NewNode(t)
	fake, staged := mountutil.NewFakeMounter(nil), node.CSIStaged("pv")

	require.NoError(t, mountutil.EnsureMounted(t.Context(), fake, mountutil.Spec{Source: "/dev/fake", Target: staged}))
	require.NoError(t, mountutil.EnsureMounted(t.Context(), fake, bindSpec(staged, node.CSIVolume(node.Pod(), "pv"))))

	assert.Len(t, fake.GetLog(), 2)
}

func TestADriverThatLacksTheKubeletsDirectoryIsTold(t *testing.T) {
	node := scratchnode.NewNode(t)
	root := filepath.Join(node.Base, "var/lib/kubelet")
	for _, target := range []string{
		"pods/0b1e/volumes/kubernetes.io~csi/pv/mount",
		"plugins/kubernetes.io/csi/disk.example.com/3f/globalmount",
		"plugins/kubernetes.io/csi/volumeDevices/publish/pv/0b1e",
	} {
		err := mountutil.EnsureMounted(t.Context(), nil, bindSpec(node.HostDir(), filepath.Join(root, target)))

		assert.ErrorContains(t, err, "the kubelet's directory", target)
		node.RequireGone(filepath.Join(node.Base, "var"))
	}
}

func TestADriverWhoseMountsDoNotPropagateIsTold(t *testing.T) {
	for name, propagation := range map[string]uintptr{"None": unix.MS_PRIVATE, "HostToContainer": unix.MS_SLAVE} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			rel, err := filepath.Rel(node.Root, node.Driver("disk.example.com").Target(node.Pod(), "pv"))
			node.Must(err)
			inContainer := node.Bind(node.Root, node.Base, "container")
			node.Propagate(propagation, inContainer)

			err = mountutil.EnsureMounted(t.Context(), nil, bindSpec(node.HostDir(), filepath.Join(inContainer, rel)))

			assert.ErrorContains(t, err, "Bidirectional")
			node.RequireGone(filepath.Join(inContainer, rel))
			staged := inContainer + strings.TrimPrefix(node.CSIStaged("pv"), node.Root)
			assert.NoError(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(node.HostDir(), staged)), "only the driver needs to see this one")
		})
	}
}

func TestWhatHasGoneReadOnlyIsNotPassedOffAsWritable(t *testing.T) {
	for name, fail := range map[string]func(node *scratchnode.Node, path string){
		"after an error": (*scratchnode.Node).FailToReadOnly,
		"as before Linux 6.15": func(node *scratchnode.Node, path string) {
			other := node.Bind(path, node.MountPoint())
			node.Must(unix.Mount("", other, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		},
	} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			staged, fresh := node.CSIStaged("pv"), filepath.Join(node.Pod(), "mount")
			stage, publish := mountutil.Spec{Source: node.Disk(staged), Target: staged}, bindSpec(staged, node.MountPoint())
			require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, publish))
			fail(node, staged)
			before := node.Mounts(node.Base)

			for _, spec := range []mountutil.Spec{stage, publish, bindSpec(staged, fresh), bindSpec(staged+"/lost+found", fresh), {Source: stage.Source, Target: fresh}} {
				err := mountutil.EnsureMounted(t.Context(), nil, spec)

				assert.ErrorIs(t, err, unix.EROFS, "%+v", spec)
				assert.ErrorContains(t, err, stats(t, staged).Cause)
			}

			assert.Equal(t, before, node.Mounts(node.Base))
			node.RequireGone(fresh)
			assert.NoError(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(staged, fresh, "ro")))
		})
	}
}

func TestAnOverlayWithoutAnUpperDirectoryHasNotFailed(t *testing.T) {
	scratchnode.NeedRoot(t)
	node := scratchnode.NewNode(t)
	spec := mountutil.Spec{Source: "overlay", Target: node.MountPoint(), FSType: "overlay", Options: []string{"lowerdir=" + node.HostDir() + ":" + node.HostDir()}}

	require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, spec))

	assert.Empty(t, stats(t, spec.Target).Cause)
}

func TestAFailedMountNamesTheDisksHolder(t *testing.T) {
	withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
		node := scratchnode.NewNode(t)
		device := unmountedDisk(node)
		claim, err := os.OpenFile(device, os.O_RDONLY|os.O_EXCL, 0)
		node.Must(err)
		defer claim.Close()

		err = mountutil.EnsureMounted(t.Context(), mounter, mountutil.Spec{Source: device, Target: node.MountPoint(), FSType: "ext4"})

		assert.ErrorContains(t, err, "mount failed")
		assert.Regexp(t, fmt.Sprintf(`Likely cause: \S+ is in use by pid %d [^\n]*$`, os.Getpid()), err)
	})
}

func TestAFailedMountOfAnXFSCloneSuggestsNouuid(t *testing.T) {
	node := scratchnode.NewNode(t)
	image, original := node.Write("", node.Host, "image"), node.MountPoint()
	node.Must(os.Truncate(image, 300<<20))
	node.Run("mkfs.xfs", "-q", image)
	node.Run("cp", "--sparse=always", image, image+"-clone")
	node.Mount(node.Losetup(image), "xfs", 0, "", original)
	clone, path := node.Losetup(image+"-clone"), node.MountPoint()

	err := mountutil.New("").Mount(clone, path, "xfs", nil)

	assert.ErrorContains(t, err, "mount failed")
	assert.ErrorContains(t, err, "mounted at "+original+"; mount a clone with the option nouuid")
	assert.NoError(t, mountutil.New("").Mount(clone, path, "xfs", []string{"nouuid"}))
}

func TestADiskThatIsWritableElsewhereCanBeMountedReadOnly(t *testing.T) {
	for name, mountDisk := range map[string]func(*scratchnode.Node, ...string) string{"ext4": (*scratchnode.Node).Disk, "xfs": (*scratchnode.Node).XFSDisk} {
		t.Run(name, func(t *testing.T) {
			withEachMounter(t, func(t *testing.T, mounter mountutil.Interface) {
				node := scratchnode.NewNode(t)
				first := node.MountPoint()
				spec := mountutil.Spec{Source: mountDisk(node, first), Target: node.MountPoint(), FSType: name, Options: []string{"noexec,ro"}}

				for range 2 {
					require.NoError(t, mountutil.EnsureMounted(t.Context(), mounter, spec))
				}

				node.Fill(first, "db")
				assert.FileExists(t, filepath.Join(spec.Target, "db"))
				assert.ErrorIs(t, writeAsAContainer(spec.Target), unix.EROFS)
				assert.Contains(t, node.Mounts(spec.Target)[0].Options, "noexec")
				assert.Empty(t, stats(t, spec.Target).Cause)
			})
		})
	}
}

func init() {
	scratchnode.Register("view", func(args []string, ready func()) error {
		defer ready()
		return mountutil.EnsureMounted(context.Background(), nil, mountutil.Spec{Source: args[0], Target: args[1], Options: []string{"ro"}})
	})
}

func TestADriversNextContainerKnowsItsReadOnlyView(t *testing.T) {
	node := scratchnode.NewNode(t)
	device, path := node.Disk(node.MountPoint()), filepath.Join(node.Pod(), "mount")

	for range 2 {
		require.NoError(t, node.StartContainer("view", device, path).Wait())
		node.RequireMounted(1, path)
		time.Sleep(50 * time.Millisecond) // a process's start is known to 10 ms
	}
}

func TestAnImmutableMountPointIsNamed(t *testing.T) {
	scratchnode.NeedRoot(t)
	node := scratchnode.NewNode(t)
	disk := node.MountPoint()
	node.Disk(disk)
	path, file, dir := node.Mkdir(disk, "mount"), node.Write("", disk, "device"), node.Mkdir(disk, "dir")
	node.Run("chattr", "+i", path, file, dir)
	node.DeadFUSE(path)
	node.DeadFUSE(path)
	node.Must(unix.Mount(node.Device(1), file, "", unix.MS_BIND, ""))

	assert.NoError(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(node.HostDir(), path)), "a replacement needs no new mount point")
	entry, err := dirfd.Open(path)
	node.Must(err)
	assert.ErrorContains(t, evict.Remove(engine.Default(), entry), "it is immutable (chattr -i")
	entry.Close()
	assert.ErrorContains(t, mountutil.Cleanup(t.Context(), path, nil), "it is immutable (chattr -i")
	assert.ErrorContains(t, mountutil.Cleanup(t.Context(), file, nil), "it is immutable (chattr -i")
	assert.ErrorContains(t, mountutil.EnsureMounted(t.Context(), nil, bindSpec(node.HostDir(), dir+"/mount")), "its directory is immutable")
}

func TestAMounterThatMountsNothingGetsAnErrorThatFits(t *testing.T) {
	idle := mountingBy(func(func() error) error { return nil })
	spec := mountutil.Spec{Source: "/dev/fake", Target: filepath.Join(t.TempDir(), "mount")}

	err := mountutil.EnsureMounted(t.Context(), idle, spec)
	assert.ErrorContains(t, err, "as FakeMounter does")
	assert.NotContains(t, err.Error(), "nofail")

	spec.Options = []string{"nofail"}
	assert.ErrorContains(t, mountutil.EnsureMounted(t.Context(), idle, spec), "with nofail")
}
