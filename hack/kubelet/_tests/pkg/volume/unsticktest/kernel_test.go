package unsticktest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
)

func TestMain(m *testing.M) {
	own, _ := os.Readlink("/proc/self/ns/mnt")
	parent, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", os.Getppid()))
	if own == parent {
		fmt.Fprintln(os.Stderr, "these tests mount: run them with make kubelet-patch-test")
		os.Exit(1)
	}
	if err := utilfeature.DefaultMutableFeatureGate.Set(os.Getenv("FEATURE_GATES")); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

// mountsUnder lists the mounts at and under a path that needs no escaping, oldest first.
func mountsUnder(path string) []string {
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		panic(err)
	}
	var found []string
	for line := range strings.Lines(string(table)) {
		if point := strings.Fields(line)[4]; point == path || strings.HasPrefix(point, path+"/") {
			found = append(found, point)
		}
	}
	return found
}

func unmountUnder(t *testing.T, path string) {
	for _, point := range slices.Backward(mountsUnder(path)) {
		require.NoError(t, unix.Unmount(point, unix.MNT_DETACH))
	}
}

// mountFUSE mounts a file system whose server has died, or will never answer.
func (n *node) mountFUSE(path string, dead bool) {
	require.NoError(n, os.MkdirAll(path, 0o750))
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	require.NoError(n, err)
	require.NoError(n, unix.Mount("test", path, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)))
	if dead {
		require.NoError(n, unix.Close(fd))
	} else {
		n.Cleanup(func() { require.NoError(n, unix.Close(fd)) })
	}
}

func (n *node) run(name string, args ...string) string {
	output, err := exec.Command(name, args...).CombinedOutput()
	require.NoError(n, err, "%s", output)
	return strings.TrimSpace(string(output))
}

// newDisk returns a block device.
func (n *node) newDisk() string {
	image := filepath.Join(n.base, "disk.img")
	n.run("truncate", "--size=16M", image)
	device := n.run("losetup", "--find", "--show", image)
	n.Cleanup(func() {
		n.detachPodLoops()
		n.run("losetup", "--detach", device)
	})
	return device
}

// podLoops returns the loop devices that the kubelet has attached.
func (n *node) podLoops() []string {
	var loops []string
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, file := range files {
		if backing, _ := os.ReadFile(file); strings.HasPrefix(string(backing), n.root+"/") {
			loops = append(loops, "/dev/"+strings.Split(file, "/")[3])
		}
	}
	return loops
}

func (n *node) detachPodLoops() {
	for _, loop := range n.podLoops() {
		n.run("losetup", "--detach", loop)
	}
}
