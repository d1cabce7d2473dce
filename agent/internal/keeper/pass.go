package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/agent/internal/monitor"
	"github.com/unstick/unstick/internal/kubelet/deletionhold"
	"github.com/unstick/unstick/internal/node/survey"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/report"
)

// pass looks at each volume that is held or at risk. It reports whether it has to look again without being woken.
func (k *Keeper) pass() (unsettled bool) {
	listed := k.Pods()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.observing && len(k.volumes) == 0 {
		return false
	}
	pods, err := deletionhold.Open(k.PodsDir)
	if err == nil {
		defer pods.Close()
		err = k.readMounts(pods)
	}
	if err != nil {
		slog.Error("Cannot look after the holds", "err", err)
		return true
	}
	declared := declaredBy(listed)
	for _, ids := range []map[deletionhold.Volume]bool{declared, k.foreign} {
		for id := range ids {
			k.volume(id)
		}
	}
	held := 0
	for id, v := range k.volumes {
		pod := listed[types.UID(id.Pod)]
		t := tending{Keeper: k, pods: pods, id: id, volume: v, pod: pod, wanted: !k.observing && !pod.Ignored, declared: declared[id]}
		err := t.tend()
		if err != nil && !v.failed {
			t.tell(err)
		}
		v.failed = err != nil
		unsettled = unsettled || v.failed || t.wanted && t.declared && v.dir == "" && !pod.Ended()
		if v.held {
			held++
		} else if k.observing || !t.declared && !k.foreign[id] {
			delete(k.volumes, id)
		}
	}
	k.Monitor.Holds.Set(float64(held))
	return unsettled
}

// readMounts first notes which volumes the kubelet has asked for, since only a table from after that has their last mounts.
func (k *Keeper) readMounts(pods deletionhold.Pods) (err error) {
	for id, v := range k.volumes {
		asked := v.held && pods.Look(id).Asked
		if asked && !v.asked {
			k.foreign, v.over = nil, true
			k.Changed()
		}
		v.asked = asked
	}
	if k.foreign == nil {
		k.foreign, err = survey.VolumesWithForeignMounts(engine.Default(), pods)
	}
	return err
}

// declaredBy returns the volumes that their pods' specs put at risk.
func declaredBy(listed cluster.Pods) map[deletionhold.Volume]bool {
	declared := map[deletionhold.Volume]bool{}
	for uid, pod := range listed {
		for _, name := range pod.AtRisk {
			if !pod.Finished {
				declared[deletionhold.Volume{Pod: string(uid), Name: name}] = true
			}
		}
	}
	return declared
}

// tending is one volume in one pass.
type tending struct {
	*Keeper
	*volume
	pods             deletionhold.Pods
	id               deletionhold.Volume
	pod              cluster.Pod
	wanted, declared bool
}

func (t tending) tend() error {
	state := t.pods.Look(t.id)
	if t.held && !state.Held {
		// A release takes the mounts first, so an older table would have the volume held again for mounts that are gone.
		foreign, err := survey.VolumesWithForeignMounts(engine.Default(), t.pods)
		if err != nil {
			return err
		}
		t.foreign, t.lost = foreign, time.Now()
		t.Changed()
	}
	t.held, t.dir = state.Held, dirfd.Join(t.pods.Path, state.VolumeDir)
	if state.VolumeDir == "" {
		t.dir, t.over, t.lost = "", false, time.Time{}
	}
	switch mounted := t.foreign[t.id]; {
	// A process that is left over must not keep a bare volume: the kubelet only kills it once the volumes are gone.
	// And a hold that outlives its volume would keep the kubelet from removing the pod's directory.
	case t.held && !mounted && (t.asked || t.dir == "" || !t.wanted):
		if err := t.pods.Drop(t.id, t.foreign); err != nil {
			return err
		}
		t.held = false
		slog.Info("Dropped a hold", "uid", t.id.Pod, "volume", t.id.Name)
	case t.dir == "", !t.wanted:
	case !t.held && (mounted || t.declared && !t.over && t.lost.IsZero()), t.held && t.rearm && !t.pod.Ended():
		if err := t.pods.Place(t.id); err != nil {
			return err
		}
		if !t.held {
			t.tell(nil)
		}
		t.held, t.rearm = true, false
	}
	if !t.held {
		return nil
	}
	return t.watch()
}

func (t tending) watch() error {
	err := t.watcher.Add(dirfd.Join(t.pods.Path, t.id.Dir()))
	if t.dir != "" {
		err = errors.Join(err, t.watcher.Add(path.Dir(t.dir)))
	}
	// Only a look after the watch has begun misses nothing.
	if !t.asked && t.pods.Look(t.id).Asked {
		t.Wake()
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("watch the hold (see the sysctl fs.inotify.max_user_watches): %w", err)
	}
	return nil
}

func (t tending) tell(err error) {
	t.Monitor.Acted(monitor.Hold, err)
	event := cluster.Event{
		UID: types.UID(t.id.Pod), Namespace: t.pod.Namespace, Name: t.pod.Name, Reason: "VolumeHeld",
		Message: "volume " + report.Quote(t.id.Name) + " is held, so that the kubelet deletes nothing through a mount in it",
	}
	if err != nil {
		event.Warning, event.Reason, event.Message = true, "HoldFailed", "volume "+report.Quote(t.id.Name)+": "+err.Error()
	}
	t.Event(event)
}
