// Package unsticktest runs Kubernetes' real reconciler and volume plugins on
// real mounts, through their exported names, so it builds with and without the patch.
package unsticktest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	clientcache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/kubernetes/pkg/kubelet/volumemanager/cache"
	"k8s.io/kubernetes/pkg/kubelet/volumemanager/reconciler"
	"k8s.io/kubernetes/pkg/volume"
	"k8s.io/kubernetes/pkg/volume/csi"
	"k8s.io/kubernetes/pkg/volume/emptydir"
	"k8s.io/kubernetes/pkg/volume/fc"
	"k8s.io/kubernetes/pkg/volume/hostpath"
	"k8s.io/kubernetes/pkg/volume/iscsi"
	"k8s.io/kubernetes/pkg/volume/local"
	volumetest "k8s.io/kubernetes/pkg/volume/testing"
	"k8s.io/kubernetes/pkg/volume/util"
	"k8s.io/kubernetes/pkg/volume/util/hostutil"
	"k8s.io/kubernetes/pkg/volume/util/operationexecutor"
	"k8s.io/kubernetes/pkg/volume/util/subpath"
	"k8s.io/mount-utils"
	"k8s.io/utils/ptr"
)

const nodeName = "node"

var nodes atomic.Int32

// node is a kubelet root, and the volume manager that runs on it between start and stop.
type node struct {
	*testing.T
	base, root string
	client     *fake.Clientset
	plugins    *volume.VolumePluginMgr
	driver     *driver

	desired          cache.DesiredStateOfWorld
	actual           cache.ActualStateOfWorld
	halt             func()
	deregisterDriver func()
}

// host gives Kubernetes' fake volume host the real ways to reach the kernel.
type host struct {
	volume.VolumeHost
	volume.KubeletVolumeHost
	mounter mount.Interface
}

func (h host) GetMounter() mount.Interface     { return h.mounter }
func (h host) GetSubpather() subpath.Interface { return newSubpather(h.mounter) }
func (h host) GetHostUtil() hostutil.HostUtils { return newHostUtil() }

// newNode returns a running node with a registered driver.
func newNode(t *testing.T) *node {
	// Not t.TempDir, whose name can be too long for a socket's.
	base, err := os.MkdirTemp("", "unstick")
	require.NoError(t, err)
	n := &node{T: t, base: base, root: filepath.Join(base, "kubelet")}
	t.Cleanup(func() {
		unmountUnder(t, base)
		require.NoError(t, os.RemoveAll(base))
	})
	require.NoError(t, os.MkdirAll(filepath.Join(n.root, "pods"), 0o750))
	n.driver = &driver{name: fmt.Sprintf("driver%d.test", nodes.Add(1)), storage: filepath.Join(base, "storage")}
	n.client = fake.NewSimpleClientset(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName}}, &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "pvc"}})

	drivers := clientcache.NewIndexer(clientcache.MetaNamespaceKeyFunc, nil)
	require.NoError(t, drivers.Add(&storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: n.driver.name},
		Spec: storagev1.CSIDriverSpec{
			AttachRequired:       ptr.To(false),
			RequiresRepublish:    ptr.To(false),
			FSGroupPolicy:        ptr.To(storagev1.NoneFSGroupPolicy),
			VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent, storagev1.VolumeLifecycleEphemeral},
		},
	}))
	fakeHost := volumetest.NewFakeKubeletVolumeHostWithCSINodeName(t, n.root, n.client, nil, nodeName, storagelisters.NewCSIDriverLister(drivers), nil)
	n.plugins = &volume.VolumePluginMgr{}
	plugins := slices.Concat(csi.ProbeVolumePlugins(), emptydir.ProbeVolumePlugins(), local.ProbeVolumePlugins(),
		hostpath.ProbeVolumePlugins(volume.VolumeConfig{}), iscsi.ProbeVolumePlugins(), fc.ProbeVolumePlugins())
	require.NoError(t, n.plugins.InitPlugins(plugins, nil, host{fakeHost, fakeHost, newMounter("")}))
	require.NoError(t, fakeHost.WaitForKubeletErrNil())

	n.serveDriver()
	n.registerDriver()
	n.start()
	t.Cleanup(func() { n.halt() })
	return n
}

// start runs a new volume manager, which knows only the disk and the pods that are still wanted.
func (n *node) start(wanted ...claim) {
	n.desired = cache.NewDesiredStateOfWorld(n.plugins, util.NewSELinuxLabelTranslator())
	n.actual = cache.NewActualStateOfWorld(nodeName, n.plugins)
	for _, c := range wanted {
		n.want(c)
	}
	generator := operationexecutor.NewOperationGenerator(n.client, n.plugins, &record.FakeRecorder{}, newBlockHandler())
	manager := invoke(reconciler.NewReconciler, n.client, true, 20*time.Millisecond, time.Minute, types.NodeName(nodeName), n.desired, n.actual,
		func() bool { return true }, operationexecutor.NewOperationExecutor(generator),
		n.plugins.Host.GetMounter(), newHostUtil(), n.plugins, filepath.Join(n.root, "pods"))[0].Interface().(reconciler.Reconciler)

	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		invoke(manager.Run, ctx, ctx.Done())
	}()
	n.halt = func() {
		cancel()
		<-done
	}
	require.Eventually(n, manager.StatesHasBeenSynced, patience, tick)
}

// stop ends the kubelet. The next one has to wait for the driver to register again.
func (n *node) stop() {
	n.halt()
	n.deregisterDriver()
}

func (n *node) powerOff() {
	n.stop()
	n.detachPodLoops()
	unmountUnder(n.T, n.root)
}

// boot starts a kubelet whose first attempts all come before the driver is there, as on a real node.
func (n *node) boot(wanted ...claim) {
	n.start(wanted...)
	time.Sleep(200 * time.Millisecond)
	n.registerDriver()
}

// leftovers returns each mount, loop, file and volume's directory under the kubelet root.
func (n *node) leftovers() []string {
	if held := append(mountsUnder(n.root), n.podLoops()...); len(held) > 0 {
		return held
	}
	var found []string
	for _, pattern := range []string{
		"pods/*/volume*/*/*", "plugins/kubernetes.io/csi/*.test/*", "plugins/kubernetes.io/local-volume/mounts/*",
		"plugins/kubernetes.io/csi/volumeDevices/*/*",
	} {
		found = append(found, n.glob(pattern)...)
	}
	return found
}

func (n *node) glob(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(n.root, pattern))
	require.NoError(n, err)
	return paths
}

func (n *node) only(pattern string) string {
	n.Helper()
	paths := n.glob(pattern)
	require.Len(n, paths, 1, pattern)
	return paths[0]
}
