// Package keeper holds the volumes that are at risk, and notices when the kubelet asks for one.
// It asks no mount anything and needs no API server, so it keeps working whatever else hangs.
package keeper

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/agent/internal/monitor"
	"github.com/unstick/unstick/internal/kubelet/deletionhold"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/reconstruct"
)

// A volume that does not exist yet is looked for at these intervals, which grow. No container starts as fast as the first.
const (
	soonest = 20 * time.Millisecond
	latest  = time.Second
)

// Config has no optional field.
type Config struct {
	PodsDir string
	// Pods returns nil while nothing is known.
	Pods func() cluster.Pods
	// Changed is called when the kubelet has asked for a held volume, or a hold has gone. It must not block.
	Changed func()
	Event   func(cluster.Event)
	Monitor *monitor.Monitor
}

// Keeper looks after one node's holds.
type Keeper struct {
	Config
	wake chan struct{}

	mu      sync.Mutex
	watcher *fsnotify.Watcher
	// observing says that no hold is wanted.
	observing bool
	volumes   map[deletionhold.Volume]*volume
	// foreign is nil after a change of the mount table.
	foreign map[deletionhold.Volume]bool
}

// volume is what the disk does not tell.
type volume struct {
	held, asked bool
	// over says that the kubelet has asked for it. Holding it again, unless it has a mount, would have the kubelet wait for good.
	over bool
	// lost is when somebody else removed its hold. It is held again once its pod is seen to run after that.
	lost time.Time
	// rearm says that the pod has run since the kubelet asked, as a static pod does that was put back.
	rearm bool
	// dir is the volume's own directory, while it has one.
	dir    string
	failed bool
}

// New returns a keeper that only observes, until Observe says otherwise.
func New(config Config) (*Keeper, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("use inotify (see the sysctl fs.inotify.max_user_instances): %w", err)
	}
	return &Keeper{
		Config: config, wake: make(chan struct{}, 1), watcher: watcher, observing: true,
		volumes: map[deletionhold.Volume]*volume{},
	}, nil
}

// Wake has the keeper look again.
func (k *Keeper) Wake() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

func (k *Keeper) change(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
	k.Wake()
}

// Observe says whether the keeper is only to observe. It then drops each hold that has no foreign mount behind it.
func (k *Keeper) Observe(only bool) { k.change(func() { k.observing = only }) }

// Scanned tells the keeper of the holds that an earlier agent has left, and of the pods that ran when a scan began.
func (k *Keeper) Scanned(node *reconstruct.Node, began time.Time) {
	k.change(func() {
		running := map[string]bool{}
		for _, pod := range node.Pods {
			for _, process := range pod.Processes {
				running[string(pod.UID)] = running[string(pod.UID)] || !process.Killed
			}
			for _, h := range pod.Holds {
				k.volume(deletionhold.Volume{Pod: string(pod.UID), Name: h.Volume}).rearm = h.Asked && running[string(pod.UID)]
			}
		}
		for id, v := range k.volumes {
			if running[id.Pod] && began.After(v.lost) {
				v.lost = time.Time{}
			}
		}
	})
}

func (k *Keeper) volume(id deletionhold.Volume) *volume {
	if k.volumes[id] == nil {
		k.volumes[id] = &volume{}
	}
	return k.volumes[id]
}

// Run returns when ctx has ended, and it has dropped each hold that has no foreign mount behind it.
func (k *Keeper) Run(ctx context.Context) error {
	defer func() { _ = k.watcher.Close() }() // nothing was written
	if err := mounttable.Watch(ctx, func() { k.change(func() { k.foreign = nil }) }); err != nil {
		return err
	}
	for pause := soonest; ; {
		var again <-chan time.Time
		began := time.Now()
		if unsettled := k.pass(); unsettled {
			again, pause = time.After(pause), min(pause+pause/4, latest)
		} else {
			pause = soonest
		}
		// A node that mounts all the time gets no more than half a core's attention.
		time.Sleep(min(time.Since(began), latest))
		select {
		case <-again:
		case <-k.wake:
			pause = soonest
		case event := <-k.watcher.Events:
			k.noteRemoval(event)
		case err := <-k.watcher.Errors:
			slog.Warn("Lost some events of inotify", "err", err)
		case <-ctx.Done():
			k.change(func() { k.observing, k.foreign = true, nil })
			k.pass()
			return nil
		}
	}
}

// noteRemoval lets a volume be held again that is made anew before the next pass has seen it gone.
func (k *Keeper) noteRemoval(event fsnotify.Event) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, v := range k.volumes {
		if event.Has(fsnotify.Remove) && v.dir == event.Name {
			v.over, v.lost, v.held = false, time.Time{}, false
		}
	}
}
