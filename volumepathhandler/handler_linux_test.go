package volumepathhandler_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
	"github.com/unstick/unstick/volumepathhandler"
)

var handler = volumepathhandler.NewBlockVolumePathHandler()

func TestMain(m *testing.M) { scratchnode.Main(m) }

// mapping is one pod's use of one block volume.
type mapping struct {
	*scratchnode.Node
	t                                    *testing.T
	device, dir, uid, file, podDir, loop string
}

func newMapping(t *testing.T, node *scratchnode.Node, device, pod, volume string) *mapping {
	t.Helper()
	m := &mapping{Node: node, t: t, device: device, uid: filepath.Base(pod), podDir: filepath.Join(pod, "volumeDevices", "kubernetes.io~csi")}
	m.dir = filepath.Join(node.Root, "plugins", "kubernetes.io", "csi", "volumeDevices", volume, "dev")
	m.file = filepath.Join(m.dir, m.uid)
	require.NoError(t, handler.MapDevice(device, m.dir, m.uid, true))
	require.NoError(t, handler.MapDevice(device, m.podDir, volume, false))
	return m
}

func (m *mapping) attach() *mapping {
	m.t.Helper()
	var err error
	m.loop, err = handler.AttachFileDevice(m.file)
	require.NoError(m.t, err)
	return m
}

func (m *mapping) attachAsStock() *mapping {
	m.loop = m.Losetup(m.file)
	return m
}

// unmap makes the kubelet's calls, in its order.
func (m *mapping) unmap() {
	m.t.Helper()
	require.NoError(m.t, handler.DetachFileDevice(m.file))
	require.NoError(m.t, handler.UnmapDevice(m.podDir, filepath.Base(filepath.Dir(m.dir)), false))
	require.NoError(m.t, handler.UnmapDevice(m.dir, m.uid, true))
	m.RequireGone(m.file)
}

func (m *mapping) loseNode()  { m.Must(os.Remove(m.device)) }
func (m *mapping) loseMount() { m.Must(unix.Unmount(m.file, unix.MNT_DETACH)) }
func (m *mapping) loseFile()  { m.loseMount(); m.Must(os.Remove(m.file)) }

func requireLoops(t *testing.T, node *scratchnode.Node, want ...string) {
	t.Helper()
	var have []string
	for _, loop := range node.PodLoops() {
		have = append(have, loop.Device)
	}
	require.ElementsMatch(t, want, have)
}

func TestMapAndUnmap(t *testing.T) {
	node := scratchnode.NewNode(t)
	device, pod := node.Device(1), node.Pod()
	m := newMapping(t, node, device, pod, "pv").attach()
	link := filepath.Join(m.podDir, "pv")

	assert.Equal(t, m.loop, newMapping(t, node, device, pod, "pv").attach().loop)
	node.RequireMounted(1, m.file)
	requireLoops(t, node, m.loop)
	found, err := handler.GetLoopDevice(node.Symlink(node.Root, node.Base, "link") + strings.TrimPrefix(m.file, node.Root))
	require.NoError(t, err)
	assert.Equal(t, m.loop, found)
	for path, want := range map[string][2]bool{link: {true, false}, m.file: {false, true}, m.dir: {}, m.dir + "-gone": {}} {
		isLink, linkErr := handler.IsSymlinkExist(path)
		isMap, mapErr := handler.IsDeviceBindMountExist(path)
		require.NoError(t, linkErr)
		require.NoError(t, mapErr)
		assert.Equal(t, want, [2]bool{isLink, isMap}, path)
	}

	m.unmap()
	m.unmap()
	require.NoError(t, handler.RemoveMapPath(m.dir))

	node.RequireGone(m.dir)
	node.RequireGone(link)
	requireLoops(t, node)
	_, err = handler.GetLoopDevice(m.file)
	assert.EqualError(t, err, volumepathhandler.ErrDeviceNotFound)
}

func TestDetachFindsTheLoopOfWhatHasVanished(t *testing.T) {
	for _, c := range []struct {
		name, backing string
		lose          func(*mapping)
	}{
		{"nothing", "FILE", func(*mapping) {}},
		{"node", "FILE (deleted)", (*mapping).loseNode},
		{"mount", "/", (*mapping).loseMount},
		{"map file", "/", (*mapping).loseFile},
		{"both", "/ (deleted)", func(m *mapping) { m.loseFile(); m.loseNode() }},
		{"plugin directory", "/", func(m *mapping) { m.loseFile(); m.Must(os.RemoveAll(filepath.Dir(m.dir))) }},
	} {
		for _, stock := range []bool{false, true} {
			t.Run(c.name+" stock="+strconv.FormatBool(stock), func(t *testing.T) {
				node := scratchnode.NewNode(t)
				device := node.Device(1)
				m := newMapping(t, node, device, node.Pod(), "pv")
				if stock {
					m.attachAsStock()
				} else {
					m.attach()
				}
				// Another pod, whose loop is in the same state and has the same device and inode.
				neighbour := newMapping(t, node, device, node.Pod(), "other").attach()
				neighbour.loseFile()
				c.lose(m)
				require.Contains(t, node.PodLoops(), scratchnode.Loop{Device: m.loop, Backing: strings.Replace(c.backing, "FILE", m.file, 1)})

				m.unmap()

				if stock && c.backing[0] == '/' {
					requireLoops(t, node, neighbour.loop, m.loop) // nothing says whose it is
				} else {
					requireLoops(t, node, neighbour.loop)
				}
			})
		}
	}
}

func TestDetachLeavesThePodsOtherVolume(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod, device := node.Pod(), node.Device(1)
	first, second := newMapping(t, node, device, pod, "pv1").attach(), newMapping(t, node, device, pod, "pv2").attach()
	first.loseFile()
	second.loseFile()

	first.unmap()
	requireLoops(t, node, second.loop)
	second.unmap()
	requireLoops(t, node)
}

func TestDetachLeavesTheSamePodOfAnotherKubeletRoot(t *testing.T) {
	for name, attach := range map[string]func(*mapping) *mapping{"ours": (*mapping).attach, "stock": (*mapping).attachAsStock} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			pod, device := node.Pod(), node.Device(1)
			theirs := attach(newMapping(t, node, device, pod, "pv"))
			node.Root = node.Mkdir(node.Base, "second-kubelet")
			ours := attach(newMapping(t, node, device, pod, "pv"))

			ours.unmap()

			requireLoops(t, node, theirs.loop)
		})
	}
}

func TestDetachFindsALoopThatWasAttachedThroughAnotherPrefix(t *testing.T) {
	for name, attach := range map[string]func(*mapping) *mapping{"ours": (*mapping).attach, "stock": (*mapping).attachAsStock} {
		t.Run(name, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			m := newMapping(t, node, node.Device(1), node.Pod(), "pv")
			alias := *m
			alias.file = node.RecursiveBind(node.Root, node.Base, "rootfs") + strings.TrimPrefix(m.file, node.Root)
			attach(&alias)

			m.unmap()

			requireLoops(t, node)
		})
	}
}

func TestDetachTellsADeletedFileFromOneNamedSo(t *testing.T) {
	node := scratchnode.NewNode(t)
	content := string(make([]byte, 4096))
	deleted, named := node.Write(content, node.Host, "x"), node.Write(content, node.Host, "x (deleted)")
	node.Losetup(deleted)
	other := node.Losetup(named)
	node.Must(os.Remove(deleted))

	require.NoError(t, handler.DetachFileDevice(deleted))
	requireLoops(t, node, other)
	require.NoError(t, handler.DetachFileDevice(named))
	requireLoops(t, node)
}

func TestAttachDoesNotReuseTheLoopOfAnEarlierDevice(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod := node.Pod()
	old := newMapping(t, node, node.Device(1), pod, "pv").attach()
	old.loseFile()

	m := newMapping(t, node, node.Device(1), pod, "pv").attach()

	requireLoops(t, node, old.loop, m.loop)
	m.unmap()
	requireLoops(t, node)
}

func TestDetachNamesWhoHasTheLoopOpen(t *testing.T) {
	node := scratchnode.NewNode(t)
	m := newMapping(t, node, node.Device(1), node.Pod(), "pv").attach()
	holder := node.Hold(scratchnode.Here, scratchnode.OpenFile, m.loop)

	err := handler.DetachFileDevice(m.file)

	var busy *mountutil.BusyError
	require.ErrorAs(t, err, &busy)
	assert.ErrorContains(t, err, m.loop+" is in use by pid "+strconv.Itoa(holder.PID))
	assert.ErrorContains(t, handler.UnmapDevice(m.dir, m.uid, true), m.loop)
	node.RequireMounted(1, m.file)

	holder.Stop()
	m.unmap()
	requireLoops(t, node)
}

func TestAttachMakesTheNodeThatAContainerLacks(t *testing.T) {
	node := scratchnode.NewNode(t)
	m := newMapping(t, node, node.Device(1), node.Pod(), "pv")
	node.Tmpfs("/dev") // in this test's namespace only
	_, err := handler.AttachFileDevice(m.file)
	nodes, _ := filepath.Glob("/dev/loop[0-9]*")
	node.Must(unix.Unmount("/dev", unix.MNT_DETACH))

	require.NoError(t, err)
	require.Len(t, node.PodLoops(), 1)
	assert.Contains(t, nodes, node.PodLoops()[0].Device)
}

func TestCallersThatRaceGetOneLoopForEachFile(t *testing.T) {
	node := scratchnode.NewNode(t)
	device := node.Device(1)
	var mappings []*mapping
	for range 8 {
		mappings = append(mappings, newMapping(t, node, device, node.Pod(), "pv"))
	}

	var racers sync.WaitGroup
	for _, m := range append(mappings, mappings...) {
		racers.Add(1)
		go func() {
			defer racers.Done()
			_, err := handler.AttachFileDevice(m.file)
			assert.NoError(t, err)
		}()
	}
	racers.Wait()

	assert.Len(t, node.PodLoops(), len(mappings))
	for _, m := range mappings {
		m.unmap()
	}
	requireLoops(t, node)
}

func TestGetDeviceBindMountRefsFindsEachMap(t *testing.T) {
	node := scratchnode.NewNode(t)
	device := node.Device(1)
	first, second := newMapping(t, node, device, node.Pod(), "pv"), newMapping(t, node, device, node.Pod(), "pv")
	node.Write("{}", first.dir, "iscsi.json")

	refs, err := handler.GetDeviceBindMountRefs(device, first.dir)

	require.NoError(t, err)
	assert.Equal(t, []string{first.file, second.file}, refs)
	_, err = handler.GetDeviceBindMountRefs(device, first.dir+"-gone")
	assert.True(t, os.IsNotExist(err))
}

func TestRemoveMapPathDeletesNothingThroughAMount(t *testing.T) {
	for _, where := range []string{"inside", "."} {
		node := scratchnode.NewNode(t)
		host := node.HostDir("db.sqlite")
		dir := node.Mkdir(node.Root, "plugins", "volumeDevices", "pv")
		node.Write("{}", dir, "iscsi.json")
		node.Bind(host, dir, where)

		require.NoError(t, handler.RemoveMapPath(dir))

		node.RequireGone(dir)
		node.RequireIntact(host)
	}
}

func TestRemoveMapPathLeavesAnotherPodsMap(t *testing.T) {
	node := scratchnode.NewNode(t)
	m := newMapping(t, node, node.Device(1), node.Pod(), "pv")
	metadata := node.Write("{}", m.dir, "iscsi.json")

	assert.ErrorContains(t, handler.RemoveMapPath(m.dir), m.file)
	assert.FileExists(t, metadata)
	assert.ErrorContains(t, handler.RemoveMapPath(filepath.Dir(m.dir)), m.file)
	node.RequireMounted(1, m.file)
}

func TestFindGlobalMapPathEntersNoVolume(t *testing.T) {
	node := scratchnode.NewNode(t)
	pod, plugins := node.Pod(), filepath.Join(node.Root, "plugins")
	newMapping(t, node, node.Device(1), pod, "another")
	m := newMapping(t, node, node.Device(1), pod, "pv")
	node.HungFUSE(plugins, "a-staged-volume")
	find := func(uid string) string {
		found, err := handler.FindGlobalMapPathUUIDFromPod(plugins, filepath.Join(m.podDir, "pv"), types.UID(uid))
		require.NoError(t, err)
		return found
	}

	assert.Equal(t, m.file, find(m.uid))
	assert.Empty(t, find("another-pod"))
	m.loseNode()
	assert.Equal(t, m.file, find(m.uid))
}

func TestBadInputChangesNothing(t *testing.T) {
	node := scratchnode.NewNode(t)
	device, dir := node.Device(1), filepath.Join(node.Root, "map")
	for _, bind := range []bool{true, false} {
		for _, args := range [][3]string{{"", dir, "pod"}, {"sdb", dir, "pod"}, {device, "", "pod"}, {device, "map", "pod"}, {device, dir, ""}, {device, dir, ".."}, {device, dir, "../x"}} {
			assert.Error(t, handler.MapDevice(args[0], args[1], args[2], bind), "%q", args)
			if args[0] == device {
				assert.Error(t, handler.UnmapDevice(args[1], args[2], bind), "%q", args)
			}
		}
	}
	assert.ErrorIs(t, handler.MapDevice(device+"-missing", dir, "pod", true), os.ErrNotExist)
	for _, path := range []string{"", "relative"} {
		_, err := handler.AttachFileDevice(path)
		assert.Error(t, err)
		assert.Error(t, handler.DetachFileDevice(path))
		assert.Error(t, handler.RemoveMapPath(path))
	}
	_, err := handler.AttachFileDevice(dir)
	assert.ErrorIs(t, err, os.ErrNotExist)
	node.RequireGone(dir)
	requireLoops(t, node)
}
