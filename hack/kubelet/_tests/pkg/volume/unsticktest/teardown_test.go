package unsticktest

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/volume"
)

func TestUnstickCSITeardown(t *testing.T) {
	for name, test := range map[string]struct {
		fault func(n *node, path string)
		calls []string
	}{
		"healthy":                  {func(*node, string) {}, both},
		"the driver leaves mounts": {func(n *node, _ string) { n.driver.leavesMounts.Store(true) }, both},
		"dead mount":               {func(n *node, path string) { n.mountFUSE(path, true) }, both},
		"hung mount":               {func(n *node, path string) { n.mountFUSE(path, false) }, both},
		"metadata lost":            {func(n *node, _ string) { cutting(0, podMetadata, stagedMetadata)(n) }, both},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			pod := newClaim("pod", n.csiVolume())
			test.fault(n, n.mount(pod))

			n.drop(pod)

			n.requireClean()
			require.Equal(t, test.calls, n.driver.releases())
		})
	}
}

func TestUnstickCSIWithoutStagingLeavesNoDirectory(t *testing.T) {
	n := newNode(t)
	n.driver.noStaging.Store(true)
	pod := newClaim("pod", n.csiVolume())
	n.mount(pod)

	n.drop(pod)

	n.requireClean()
	require.Equal(t, []string{"unpublish vol"}, n.driver.releases())
}

func TestUnstickCSIBlockBindThatTheDriverLeaves(t *testing.T) {
	n := newNode(t)
	pod := newClaim("pod", n.csiBlockVolume())
	n.mount(pod)
	n.driver.leavesMounts.Store(true)

	n.drop(pod)

	n.requireClean()
	require.Equal(t, both, n.driver.releases())
}

func TestUnstickCSIVolumeInUseIsNotReportedUnmounted(t *testing.T) {
	n := newNode(t)
	pod := newClaim("pod", n.csiVolume())
	path := n.mount(pod)
	holder, err := os.Open(filepath.Join(path, "data"))
	require.NoError(t, err)
	n.driver.leavesMounts.Store(true)

	n.drop(pod)

	require.Eventually(t, func() bool { return len(n.driver.releases()) > 0 }, patience, tick)
	require.Never(t, func() bool { return len(n.actual.GetAllMountedVolumes()) == 0 }, 4*time.Second, tick)
	require.FileExists(t, n.only(podMetadata))
	require.NoError(t, holder.Close())
	n.requireClean()
}

func TestUnstickLeavesAHealthyMountToItsDriver(t *testing.T) {
	n := newNode(t)
	pod := newClaim("pod", n.csiVolume())
	path := n.mount(pod)
	n.driver.refusesRelease.Store(true)

	n.drop(pod)

	require.Never(t, func() bool { return !slices.Contains(mountsUnder(path), path) }, 2*time.Second, tick)
	n.driver.refusesRelease.Store(false)
	n.requireClean()
}

func TestUnstickLeavesAMountThatAnswersToItsDriver(t *testing.T) {
	for name, mount := range map[string]func(n *node, path string){
		"slowly":        func(n *node, path string) { n.mountSlowFUSE(path, 2500*time.Millisecond) },
		"with an error": func(n *node, path string) { n.mountServedFUSE(path, 0, unix.EIO) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			pod := newClaim("pod", n.csiVolume())
			path := n.mount(pod)
			require.NoError(t, unix.Unmount(path, 0))
			mount(n, path)
			n.driver.refusesRelease.Store(true)

			n.drop(pod)

			require.Eventually(t, func() bool { return n.driver.refusals.Load() > 0 }, patience, tick)
			require.Equal(t, []string{path}, mountsUnder(path))
		})
	}
}

func TestUnstickADriversSymlinkGoesWithoutTheMountThatItLeadsTo(t *testing.T) {
	n := newNode(t)
	pod := newClaim("pod", n.csiVolume())
	path, shared := n.mount(pod), n.dir("shared")
	n.bindHostDir(shared)
	require.NoError(t, errors.Join(unix.Unmount(path, 0), os.Remove(path), os.Symlink(shared, path)))
	n.driver.leavesMounts.Store(true)
	n.driver.leavesTargets.Store(true)

	n.drop(pod)

	n.requireClean()
	require.Equal(t, []string{shared}, mountsUnder(shared))
}

func TestUnstickEmptyDirTeardown(t *testing.T) {
	hostDir := func(n *node, target string) {
		source := filepath.Join(n.base, "host")
		n.fill(source)
		require.NoError(n, bindOnce(source, target))
	}
	for name, fault := range map[string]func(n *node, dir string){
		"healthy":                  func(n *node, dir string) { require.NoError(n, os.Mkdir(filepath.Join(dir, "in"), 0o750)) },
		"dead mount inside":        func(n *node, dir string) { n.mountFUSE(filepath.Join(dir, "in"), true) },
		"hung mount inside":        func(n *node, dir string) { n.mountFUSE(filepath.Join(dir, "in"), false) },
		"dead mount on it":         func(n *node, dir string) { n.mountFUSE(dir, true) },
		"hung mount on it":         func(n *node, dir string) { n.mountFUSE(dir, false) },
		"host's directory inside":  func(n *node, dir string) { hostDir(n, filepath.Join(dir, "in")) },
		"host's directory over it": hostDir,
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			source := v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}
			pod := newClaim("pod", volume.NewSpecFromVolume(&v1.Volume{Name: "scratch", VolumeSource: source}))
			fault(n, n.mount(pod))
			const readyFile = "pods/pod/plugins/*/scratch/ready"
			n.only(readyFile)

			n.drop(pod)

			n.requireClean()
			require.Empty(t, n.glob(readyFile))
		})
	}
}
