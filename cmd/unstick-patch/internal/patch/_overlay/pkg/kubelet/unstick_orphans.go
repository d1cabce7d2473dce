package kubelet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/unstick/unstick/reconstruct"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	kubecontainer "k8s.io/kubernetes/pkg/kubelet/container"
	"k8s.io/kubernetes/pkg/kubelet/metrics"
	volumetypes "k8s.io/kubernetes/pkg/volume/util/types"
	"k8s.io/kubernetes/pkg/volume/util/unstick"
)

const (
	// There are several workers, so that one huge or hung directory does not hold up the rest.
	orphanWorkers = 4

	firstOrphanRetry = 2 * time.Second
	lastOrphanRetry  = 2 * time.Minute
)

// orphanSweeper removes the directories of pods that no longer exist, off the main loop.
type orphanSweeper struct {
	ctx     context.Context
	kl      *Kubelet
	workers chan struct{}

	mu      sync.Mutex
	orphans map[types.UID]*orphan
}

type orphan struct {
	busy  bool
	delay time.Duration // zero unless the last attempt failed
	next  time.Time
}

func (kl *Kubelet) startOrphanSweeper(ctx context.Context) {
	if unstick.Enabled {
		kl.orphanSweeper = &orphanSweeper{ctx: ctx, kl: kl, workers: make(chan struct{}, orphanWorkers), orphans: map[types.UID]*orphan{}}
	}
}

// sweep starts the removal of each orphan that is due, and waits for none.
func (s *orphanSweeper) sweep(pods []*v1.Pod, running []*kubecontainer.Pod) error {
	// Until both are true, every pod looks like an orphan, and no volume looks mounted.
	if !s.kl.sourcesReady.AllReady() || !s.kl.volumeManager.ReconcilerStatesHasBeenSynced() {
		return nil
	}
	onDisk, err := s.kl.listPodsFromDisk()
	if err != nil {
		return err
	}
	found := sets.New(onDisk...)
	for _, pod := range pods {
		found.Delete(pod.UID)
	}
	for _, pod := range running {
		found.Delete(pod.ID)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.orphans, func(uid types.UID, o *orphan) bool { return !o.busy && !found.Has(uid) })
	stuck := 0
	for uid := range found {
		o := s.orphans[uid]
		if o == nil {
			o = &orphan{}
			s.orphans[uid] = o
		}
		if o.delay > 0 || s.volumesPossiblyMounted(uid) {
			stuck++
		}
		if !o.busy && !time.Now().Before(o.next) {
			o.busy = true
			go s.attempt(uid, o)
		}
	}
	metrics.OrphanPodCleanedVolumes.Set(float64(found.Len()))
	metrics.OrphanPodCleanedVolumesErrors.Set(float64(stuck))
	return nil
}

func (s *orphanSweeper) attempt(uid types.UID, o *orphan) {
	s.workers <- struct{}{}
	err := s.removeIfOrphaned(uid)
	<-s.workers

	s.mu.Lock()
	defer s.mu.Unlock()
	o.busy = false
	if err == nil {
		o.delay = 0
		return
	}
	o.delay = min(max(2*o.delay, firstOrphanRetry), lastOrphanRetry)
	o.next = time.Now().Add(o.delay)
	klog.FromContext(s.ctx).Error(err, "Could not remove an orphaned pod's directory", "podUID", uid, "retryIn", o.delay)
}

func (s *orphanSweeper) removeIfOrphaned(uid types.UID) (err error) {
	// This calls the mounter, whose panic the kubelet turns into an error in each of its own volume operations.
	defer utilruntime.RecoverFromPanic(&err)
	release, ok := unstick.ClaimPod(uid)
	if !ok {
		return nil
	}
	defer release()
	// Check again now that the pod is claimed. A static pod that comes back after this waits for the removal to end.
	if _, exists := s.kl.podManager.GetPodByUID(uid); exists || !s.kl.podWorkers.ShouldPodContentBeRemoved(uid) || s.volumesPossiblyMounted(uid) {
		return nil
	}

	node, err := reconstruct.Scan(s.ctx, s.kl.getRootDir(), reconstruct.OnlyPods(uid))
	if err != nil {
		return err
	}
	plan := node.PlanRemoval([]types.UID{uid}, reconstruct.WithMounter(s.kl.mounter))
	errs := []error{plan.Apply(s.ctx)}
	for _, kept := range plan.Kept {
		errs = append(errs, fmt.Errorf("kept %s: %s", kept.Path, kept.Reason))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	klog.FromContext(s.ctx).Info("Removed an orphaned pod's directory", "podUID", uid)
	return nil
}

// volumesPossiblyMounted asks the volume manager, whose method for this changed in 1.35.
func (s *orphanSweeper) volumesPossiblyMounted(uid types.UID) bool {
	switch manager := s.kl.volumeManager.(type) {
	case interface {
		HasPossiblyMountedVolumesForPod(volumetypes.UniquePodName) bool
	}:
		return manager.HasPossiblyMountedVolumesForPod(volumetypes.UniquePodName(uid))
	case interface {
		GetPossiblyMountedVolumesForPod(volumetypes.UniquePodName) kubecontainer.VolumeMap
	}:
		return len(manager.GetPossiblyMountedVolumesForPod(volumetypes.UniquePodName(uid))) > 0
	}
	return true
}
