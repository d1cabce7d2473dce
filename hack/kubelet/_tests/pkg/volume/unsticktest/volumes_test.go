package unsticktest

import (
	"os"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/volumemanager/cache"
	"k8s.io/kubernetes/pkg/volume"
	"k8s.io/kubernetes/pkg/volume/util"
	"k8s.io/utils/ptr"
)

const (
	patience = 15 * time.Second
	// silence is how long the patched code waits for an answer here.
	silence = 2 * time.Second
	tick    = 20 * time.Millisecond

	podMetadata    = "pods/*/volumes/*/*/vol_data.json"
	stagedMetadata = "plugins/kubernetes.io/csi/*.test/*/vol_data.json"
)

// claim is one pod's use of one volume.
type claim struct {
	pod  *v1.Pod
	spec *volume.Spec
}

func newClaim(uid types.UID, spec *volume.Spec) claim {
	return claim{&v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: string(uid), UID: uid}}, spec}
}

func persistent(source v1.PersistentVolumeSource, mode v1.PersistentVolumeMode) *volume.Spec {
	return volume.NewSpecFromPersistentVolume(&v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pv"},
		Spec:       v1.PersistentVolumeSpec{PersistentVolumeSource: source, VolumeMode: ptr.To(mode), ClaimRef: &v1.ObjectReference{Name: "pvc"}},
	}, false)
}

// csiVolume returns a volume with the handle "vol", which holds the file "data".
func (n *node) csiVolume() *volume.Spec {
	n.fill(filepath.Join(n.driver.storage, "vol"))
	source := &v1.CSIPersistentVolumeSource{Driver: n.driver.name, VolumeHandle: "vol"}
	return persistent(v1.PersistentVolumeSource{CSI: source}, v1.PersistentVolumeFilesystem)
}

func (n *node) csiBlockVolume() *volume.Spec {
	source := &v1.CSIPersistentVolumeSource{Driver: n.driver.name, VolumeHandle: "vol", VolumeAttributes: map[string]string{"device": n.newDisk()}}
	return persistent(v1.PersistentVolumeSource{CSI: source}, v1.PersistentVolumeBlock)
}

func (n *node) localVolumeOnDisk() *volume.Spec {
	return persistent(v1.PersistentVolumeSource{Local: &v1.LocalVolumeSource{Path: n.newDisk()}}, v1.PersistentVolumeFilesystem)
}

// fill puts the file "data" in dir, and checks at the end of the test that it is whole.
func (n *node) fill(dir string) {
	require.NoError(n, os.MkdirAll(dir, 0o750))
	require.NoError(n, os.WriteFile(filepath.Join(dir, "data"), []byte("precious"), 0o600))
	n.Cleanup(func() { n.requireData(dir) })
}

func (n *node) requireData(dir string) {
	n.Helper()
	content, err := os.ReadFile(filepath.Join(dir, "data"))
	require.NoError(n, err)
	require.Equal(n, "precious", string(content))
}

func (n *node) want(c claim) v1.UniqueVolumeName {
	name, err := n.desired.AddPodToVolume(klog.Background(), util.GetUniquePodName(c.pod), c.pod, c.spec, "volume", "", nil)
	require.NoError(n, err)
	return name
}

func (n *node) drop(c claim) { n.desired.DeletePodFromVolume(util.GetUniquePodName(c.pod), n.want(c)) }

// mounted returns what the pod's containers would be given just now.
func (n *node) mounted(c claim) []cache.MountedVolume {
	return n.actual.GetMountedVolumesForPod(util.GetUniquePodName(c.pod))
}

// mount waits as the kubelet does before it starts containers, and returns a file system volume's path.
func (n *node) mount(c claim) string {
	n.Helper()
	n.want(c)
	require.Eventually(n, func() bool { return len(n.mounted(c)) == 1 }, patience, tick, "the volume is never mounted")
	if mounter := n.mounted(c)[0].Mounter; mounter != nil {
		return mounter.GetPath()
	}
	return ""
}

// requireClean waits until neither the kernel, the disk nor the volume manager has anything left.
func (n *node) requireClean() {
	n.Helper()
	require.EventuallyWithT(n, func(t *assert.CollectT) {
		if assert.Zero(t, len(n.actual.GetAttachedVolumes()), "volumes in the actual state of the world") { //nolint:testifylint // Empty would print each volume whole
			assert.Empty(t, n.leftovers())
		}
	}, patience, tick)
}
