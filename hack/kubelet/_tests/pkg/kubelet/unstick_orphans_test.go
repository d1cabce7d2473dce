//go:build unstick

package kubelet

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubecontainer "k8s.io/kubernetes/pkg/kubelet/container"
	"k8s.io/kubernetes/pkg/kubelet/volumemanager"
	volumetypes "k8s.io/kubernetes/pkg/volume/util/types"
	"k8s.io/kubernetes/pkg/volume/util/unstick"

	"github.com/unstick/unstick/mountutil"
)

const orphanUID types.UID = "7d1f3c52-0b1e-4a57-9d3e-5f6a7b8c9d0e"

var orphanPod = &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "static", UID: orphanUID}}

// orphanRig is a kubelet with one orphaned directory, whose emptyDir has a file.
type orphanRig struct {
	*testing.T
	kl      *Kubelet
	scratch string
	running []*kubecontainer.Pod

	sourcesPending, reconstructing, mounted, terminating atomic.Bool
	// beforeRemoval runs under the claim.
	beforeRemoval func()
}

type rigVolumes struct {
	volumemanager.VolumeManager
	rig *orphanRig
}

func (v rigVolumes) ReconcilerStatesHasBeenSynced() bool { return !v.rig.reconstructing.Load() }
func (v rigVolumes) HasPossiblyMountedVolumesForPod(volumetypes.UniquePodName) bool {
	return v.rig.mounted.Load()
}

type rigWorkers struct {
	PodWorkers
	rig *orphanRig
}

func (w rigWorkers) ShouldPodContentBeRemoved(types.UID) bool {
	w.rig.beforeRemoval()
	return !w.rig.terminating.Load()
}

func (r *orphanRig) AllReady() bool   { return !r.sourcesPending.Load() }
func (r *orphanRig) AddSource(string) {}

func newOrphanRig(t *testing.T) *orphanRig {
	testKubelet := newTestKubelet(t, false)
	t.Cleanup(testKubelet.Cleanup)
	kl := testKubelet.kubelet
	r := &orphanRig{T: t, kl: kl, beforeRemoval: func() {}}
	kl.mounter = mountutil.New("")
	kl.sourcesReady = r
	kl.volumeManager = rigVolumes{kl.volumeManager, r}
	kl.podWorkers = rigWorkers{kl.podWorkers, r}
	kl.startOrphanSweeper(t.Context())
	r.scratch = r.fill(kl.getPodVolumeDir(orphanUID, "kubernetes.io~empty-dir", "scratch"))
	return r
}

func (r *orphanRig) fill(dir string) string {
	require.NoError(r, os.MkdirAll(dir, 0o750))
	require.NoError(r, os.WriteFile(filepath.Join(dir, "data"), []byte("precious"), 0o600))
	return filepath.Join(dir, "data")
}

// sweep runs one pass to its end.
func (r *orphanRig) sweep() {
	require.NoError(r, r.kl.orphanSweeper.sweep(nil, r.running))
	r.waitForSweeper()
}

func (r *orphanRig) waitForSweeper() {
	s := r.kl.orphanSweeper
	require.Eventually(r, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.orphans[orphanUID] == nil || !s.orphans[orphanUID].busy
	}, 20*time.Second, time.Millisecond)
}

func TestUnstickHousekeepingRemovesAnOrphanAndNothingBehindIt(t *testing.T) {
	r := newOrphanRig(t)
	host := t.TempDir()
	hostFile := r.fill(host)
	for _, target := range []string{
		filepath.Join(filepath.Dir(r.scratch), "bound"),
		filepath.Join(r.kl.getPodVolumeSubpathsDir(orphanUID), "pv", "app", "0"),
		r.kl.getPodVolumeDir(orphanUID, "kubernetes.io~nfs", "pv"),
	} {
		require.NoError(t, os.MkdirAll(target, 0o750))
		require.NoError(t, unix.Mount(host, target, "", unix.MS_BIND, ""))
	}

	require.NoError(t, r.kl.HandlePodCleanups(t.Context()))
	r.waitForSweeper()

	require.NoDirExists(t, r.kl.getPodDir(orphanUID))
	require.FileExists(t, hostFile)
}

func TestUnstickOrphanWaits(t *testing.T) {
	while := func(flag *atomic.Bool) func() {
		flag.Store(true)
		return func() { flag.Store(false) }
	}
	for name, begin := range map[string]func(*orphanRig) (end func()){
		"for the pod sources":     func(r *orphanRig) func() { return while(&r.sourcesPending) },
		"for reconstruction":      func(r *orphanRig) func() { return while(&r.reconstructing) },
		"for the volume manager":  func(r *orphanRig) func() { return while(&r.mounted) },
		"for the pod's worker":    func(r *orphanRig) func() { return while(&r.terminating) },
		"for a set-up in process": func(*orphanRig) func() { return unstick.HoldPod(orphanUID) },
		"for its containers": func(r *orphanRig) func() {
			r.running = []*kubecontainer.Pod{{ID: orphanUID}}
			return func() { r.running = nil }
		},
		"if the pod came back after the listing": func(r *orphanRig) func() {
			r.kl.podManager.SetPods([]*v1.Pod{orphanPod})
			return func() { r.kl.podManager.SetPods(nil) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newOrphanRig(t)
			end := begin(r)
			r.sweep()
			require.FileExists(t, r.scratch)

			end()
			r.sweep()
			require.NoDirExists(t, r.kl.getPodDir(orphanUID))
		})
	}
}

func TestUnstickAStaticPodPutBackDuringRemovalKeepsItsNewDirectory(t *testing.T) {
	r := newOrphanRig(t)
	claimed, resume := make(chan struct{}), make(chan struct{})
	r.beforeRemoval = func() {
		close(claimed)
		<-resume
	}
	// That this returns while the removal is blocked shows that the main loop never waits for it.
	require.NoError(t, r.kl.HandlePodCleanups(t.Context()))
	<-claimed

	setUp := make(chan error, 1)
	go func() { setUp <- r.kl.makePodDataDirs(orphanPod) }()
	require.Never(t, func() bool { return len(setUp) > 0 }, 200*time.Millisecond, time.Millisecond)
	close(resume)
	require.NoError(t, <-setUp)
	r.waitForSweeper()

	require.DirExists(t, r.kl.getPodVolumesDir(orphanUID))
	require.NoFileExists(t, r.scratch)
}

func TestUnstickOrphanKeepsPersistentFilesAndBacksOff(t *testing.T) {
	r := newOrphanRig(t)
	stray := r.fill(r.kl.getPodVolumeDir(orphanUID, "kubernetes.io~nfs", "pv"))
	var attempts atomic.Int32
	r.beforeRemoval = func() { attempts.Add(1) }

	r.sweep()
	r.sweep()

	require.FileExists(t, stray)
	require.NoFileExists(t, r.scratch)
	require.EqualValues(t, 1, attempts.Load())
}

func TestUnstickRemovesAStaticPodWhoseManifestChoseItsUID(t *testing.T) {
	r := newOrphanRig(t)
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "my-own-uid"}}
	require.NoError(t, r.kl.makePodDataDirs(pod))

	require.NoError(t, r.kl.orphanSweeper.removeIfOrphaned(pod.UID))

	require.NoDirExists(t, r.kl.getPodDir(pod.UID))
}

type panickingMounter struct{ mountutil.Interface }

func (panickingMounter) Unmount(string) error { panic("bug") }

func TestUnstickAMountersPanicOnlyFailsAnOrphansRemoval(t *testing.T) {
	r := newOrphanRig(t)
	target := r.kl.getPodVolumeDir(orphanUID, "kubernetes.io~nfs", "pv")
	require.NoError(t, os.MkdirAll(target, 0o750))
	require.NoError(t, unix.Mount(t.TempDir(), target, "", unix.MS_BIND, ""))
	working := r.kl.mounter
	r.kl.mounter = panickingMounter{working}

	require.ErrorContains(t, r.kl.orphanSweeper.removeIfOrphaned(orphanUID), "bug")

	r.kl.mounter = working
	r.sweep()
	require.NoDirExists(t, r.kl.getPodDir(orphanUID))
}
