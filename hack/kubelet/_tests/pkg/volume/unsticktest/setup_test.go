package unsticktest

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/volume"
	"k8s.io/kubernetes/pkg/volume/util"
	"k8s.io/utils/ptr"
)

const noAnswer = "gives no answer"

func (n *node) requirePodsVolumesGone() {
	n.Helper()
	require.Eventually(n, func() bool {
		left, _ := filepath.Glob(filepath.Join(n.root, "pods/*/volumes/*/*"))
		return len(left) == 0 && len(n.actual.GetAllMountedVolumes()) == 0
	}, patience, tick, "the pod's volume stays")
}

// setUp does what one attempt of the volume manager does.
func (n *node) setUp(spec *volume.Spec) error {
	n.Helper()
	plugin, err := n.plugins.FindPluginBySpec(spec)
	require.NoError(n, err)
	return n.returns(func() error {
		mounter, err := plugin.NewMounter(spec, newClaim("pod", spec).pod)
		if err != nil {
			return err
		}
		return mounter.SetUp(volume.MounterArgs{})
	})
}

func hostPathVolume(path string, kind v1.HostPathType) *volume.Spec {
	return volume.NewSpecFromVolume(&v1.Volume{Name: "host", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: path, Type: ptr.To(kind)}}})
}

func localVolume(path string) *volume.Spec {
	return persistent(v1.PersistentVolumeSource{Local: &v1.LocalVolumeSource{Path: path}}, v1.PersistentVolumeFilesystem)
}

func TestUnstickRestartOverAHungStagedMount(t *testing.T) {
	n := newNode(t)
	pod := newClaim("pod", n.csiVolume())
	n.mount(pod)
	n.stop()
	n.mountFUSE(n.only("plugins/kubernetes.io/csi/*/*/globalmount"), false)
	n.registerDriver()
	n.start(pod)
	require.Never(t, func() bool { return len(n.mounted(pod)) > 0 }, silence/2, tick)

	n.drop(pod)

	n.requirePodsVolumesGone()
	require.Equal(t, []string{"unpublish vol"}, n.driver.releases())
	require.Len(t, n.actual.GetAttachedVolumes(), 1, "the staged mount is still there, and must not be forgotten")
}

func TestUnstickRestartOverAHungMountOnAnEmptyDir(t *testing.T) {
	n := newNode(t)
	pod := newClaim("pod", volume.NewSpecFromVolume(&v1.Volume{Name: "scratch", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}}))
	n.mountFUSE(n.mount(pod), false)
	n.stop()
	n.boot(pod)

	n.drop(pod)

	n.requireClean()
}

func TestUnstickSetUpOnAHungPathFailsUntilItIsReplaced(t *testing.T) {
	for name, specOf := range map[string]func(string) *volume.Spec{
		"hostPath":         func(path string) *volume.Spec { return hostPathVolume(path, v1.HostPathDirectory) },
		"hostPath to make": func(path string) *volume.Spec { return hostPathVolume(path+"/new", v1.HostPathDirectoryOrCreate) },
		"local":            localVolume,
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			path := n.dir("share")
			n.mountFUSE(path, false)
			require.ErrorContains(t, n.setUp(specOf(path)), noAnswer)
			require.ErrorContains(t, n.setUp(specOf(path)), path)

			require.NoError(t, unix.Unmount(path, unix.MNT_DETACH))

			require.NoError(t, n.setUp(specOf(path)), "the first call is still blocked, in a file system that has gone")
		})
	}
}

func TestUnstickSetUpOnASlowPathSucceeds(t *testing.T) {
	n := newNode(t)
	path := n.dir("share")
	n.mountSlowFUSE(path, silence/8)
	require.NoError(t, n.setUp(hostPathVolume(path, v1.HostPathDirectory)))
}

func TestUnstickSetUpOnAPathSlowerThanTheLimitSucceedsWhenRetried(t *testing.T) {
	n := newNode(t)
	path := n.dir("share")
	n.mountSlowFUSE(path, silence*5/4)
	require.Eventually(t, func() bool {
		_, err := newHostUtil().GetFileType(path)
		return err == nil
	}, patience, 100*time.Millisecond)
}

func TestUnstickLocalVolumeWhoseSourceHangsIsForgotten(t *testing.T) {
	n := newNode(t)
	source := n.dir("share", "volume")
	pod := newClaim("pod", localVolume(source))
	n.mount(pod)
	n.mountFUSE(filepath.Dir(source), false)

	n.drop(pod)

	n.requireClean()
}

func TestUnstickUpdateOfASecretWithAMountInItsOldData(t *testing.T) {
	for name, fault := range map[string]func(n *node, old string){
		"host's directory":   func(n *node, old string) { n.bindHostDir(filepath.Join(old, "in")) },
		"hung mount":         func(n *node, old string) { n.mountFUSE(filepath.Join(old, "in"), false) },
		"hung over its file": func(n *node, old string) { n.mountFUSE(filepath.Join(old, "keys"), false) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			dir := n.dir("secret")
			writer, err := util.NewAtomicWriter(dir, "test")
			require.NoError(t, err)
			write := func(content string) error {
				return writer.Write(map[string]util.FileProjection{"keys/key": {Data: []byte(content), Mode: 0o600}}, nil)
			}
			require.NoError(t, write("old"))
			old, err := filepath.EvalSymlinks(filepath.Join(dir, "..data"))
			require.NoError(t, err)
			fault(n, old)

			require.NoError(t, n.returns(func() error { return write("new") }))

			content, err := os.ReadFile(filepath.Join(dir, "keys/key"))
			require.NoError(t, err)
			require.Equal(t, "new", string(content))
			require.Empty(t, mountsUnder(dir))
			require.NoDirExists(t, old)
		})
	}
}

func TestUnstickUpdateOfASecretUnderAHungMountFailsBeforeItWrites(t *testing.T) {
	n := newNode(t)
	dir := n.dir("secret")
	n.mountFUSE(dir, false)
	require.ErrorContains(t, n.returns(func() error { return util.MakeNestedMountpoints("secret", dir, v1.Pod{}) }), noAnswer)
}
