package heal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/unstick/unstick/internal/kubelet/layout"
	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/health"
	"github.com/unstick/unstick/internal/sys/holders"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// healer is one attempt on one pod.
type healer struct {
	Pod
	eng *engine.Engine
	// lock is the pod's directory. A driver and the node agent would otherwise both replace the same mount.
	lock int
	// former is what the one wanted volume's path showed before the caller mounted it again.
	former *mounttable.Mount
}

// Volumes replaces the dead copies of those of the volumes that are alive at their published or staged paths.
// Without a deadline it has 30 s.
func Volumes(ctx context.Context, eng *engine.Engine, pod Pod, volumes []Volume) (Result, error) {
	ctx, cancel := eng.WithDefaultTimeout(ctx, deadline.Unmount)
	defer cancel()
	return deadline.Do(ctx, eng.Guard, "heal.Volumes", pod.Dir, func() (Result, error) {
		h := &healer{Pod: pod, eng: eng}
		if err := h.acquire(ctx); err != nil {
			return Result{}, err
		}
		defer h.release()
		return h.run(ctx, volumes)
	})
}

// A mount waits so long for another healer of its pod, and then goes ahead.
const lockPatience = 10 * time.Second

// Around calls mount, which makes sure of the volume that is published at point, and then heals that volume's copies.
// It can hang as mount can, so the caller has to guard it.
//
// What it cannot heal is an error only in the call that has made a new mount. While publishing keeps failing, the kubelet
// restarts none of the pod's containers, and a restart is the remedy.
func Around(ctx context.Context, eng *engine.Engine, point string, runtime Runtime, mount func() error) error {
	dir := layout.KubeletsDirOf(point)
	if path.Base(path.Dir(dir)) != layout.PodsDir || !hasStarted(dir) {
		return mount()
	}
	processes := func() ([]int, error) { return runtime.Processes(path.Base(dir)) }
	h := &healer{eng: eng, Pod: Pod{Dir: dir, Processes: processes, ConfiguredMounts: runtime.ConfiguredMounts}}
	brief, cancel := eng.WithTimeout(ctx, deadline.Share(ctx, lockPatience))
	defer cancel()
	unlocked := h.acquire(brief)
	defer func() {
		if unlocked == nil {
			h.release()
		}
	}()
	defer h.noteFormer(point)()
	if err := mount(); err != nil {
		return err
	}
	now, err := eng.Mounts.Of(unix.AT_FDCWD, point)
	isNew := err != nil || h.former == nil || h.former.ID != now.ID || h.former.Device != now.Device
	ctx, cancel = eng.WithDefaultTimeout(ctx, deadline.Unmount)
	defer cancel()
	if unlocked != nil && isNew {
		unlocked = h.acquire(ctx)
	}
	var result Result
	if err = unlocked; err == nil {
		result, err = h.run(ctx, []Volume{{Published: point}})
	}
	if len(result.Holders) > 0 {
		klog.FromContext(ctx).Info("Files that were open in a healed volume stay dead", "target", point, "holders", report.NameSome(result.Holders))
	}
	if err = explain(result, err); err != nil && !isNew {
		klog.FromContext(ctx).Error(err, "A pod may still have a dead mount", "target", point)
		return nil
	}
	return err
}

func explain(result Result, err error) error {
	switch {
	case err != nil:
		return fmt.Errorf("it is mounted, and the pod's containers may still have a dead mount: %w", err)
	case len(result.Left) > 0:
		return fmt.Errorf("it is mounted, and these copies were not healed: %s; restart their containers", report.NameSome(result.Left))
	case result.Waiting:
		return fmt.Errorf("it is mounted, and has not answered, so the pod was not healed: %w", context.DeadlineExceeded)
	}
	return nil
}

// hasStarted reports whether the kubelet has begun to start a container of the pod. Until then a volume has no copies.
func hasStarted(podDir string) bool {
	return slices.ContainsFunc([]string{layout.ContainersDir, layout.SubPathsDir}, func(name string) bool {
		entries, _ := os.ReadDir(dirfd.Join(podDir, name)) // it is missing, as a rule
		return len(entries) > 0
	})
}

func (h *healer) acquire(ctx context.Context) (err error) {
	if h.lock, err = unix.Open(h.Dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return &os.PathError{Op: "open", Path: h.Dir, Err: err}
	}
	for {
		if err = unix.Flock(h.lock, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			return nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			if h.eng.Sleep(ctx, 10*time.Millisecond) {
				continue
			}
			err = fmt.Errorf("another call is healing this pod: %w", context.Cause(ctx))
		}
		dirfd.Close(h.lock)
		return fmt.Errorf("lock %s: %w", report.Quote(h.Dir), err)
	}
}

func (h *healer) release() {
	// A daemon that is just being forked has the descriptor too, so closing it would not be enough.
	_ = unix.Flock(h.lock, unix.LOCK_UN) // it cannot fail on a lock that is held
	dirfd.Close(h.lock)
}

// noteFormer remembers the mount at point. Until unpin is called, no other file system gets its device number.
func (h *healer) noteFormer(point string) (unpin func()) {
	m, err := h.eng.Mounts.Of(unix.AT_FDCWD, point)
	if err != nil || m.Point != point {
		return func() {}
	}
	// For one mount, Linux 6.8 to 6.12 tell no source, which says what an NFS mount shows and marks a stand-in.
	if m.Source == "" && !m.IsFUSE() {
		own, err := h.eng.Mounts.Read()
		if err != nil || own.ByID(m.ID) == nil {
			return func() {}
		}
		m = own.ByID(m.ID)
	}
	// A pin would keep any other kind of file system, and its fault, alive for the successor to share.
	if h.former = m; m.IsFUSE() || health.IsStandIn(m) {
		if pin, err := unix.OpenTree(unix.AT_FDCWD, point, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC); err == nil {
			return func() { dirfd.Close(pin) }
		}
	}
	return func() {}
}

func (h *healer) run(ctx context.Context, volumes []Volume) (result Result, _ error) {
	f, err := h.gatherNode(ctx, volumes)
	if err != nil {
		return result, err
	}
	result.Waiting = slices.ContainsFunc(f.volumes, f.mayYetAnswer)
	if !slices.ContainsFunc(f.volumes, func(v *volume) bool { return f.live(v) != nil }) {
		return result, nil
	}
	pids, err := h.Processes()
	if err == nil {
		err = h.gatherContainers(ctx, f, pids)
	}
	if err != nil {
		return result, err
	}
	replaced := map[int]mounttable.Device{}
	for _, s := range plan(f) {
		if s.of.reportOnly {
			result.Withheld = append(result.Withheld, s.Copy)
			continue
		}
		old, err := -1, s.refusal
		if err == nil {
			old, err = h.replace(ctx, f, s)
		}
		if err != nil {
			result.Left = append(result.Left, Refusal{Copy: s.Copy, Reason: err})
			continue
		}
		defer dirfd.Close(old)
		result.Healed, replaced[s.old.ID] = append(result.Healed, s.Copy), s.old.Device
		klog.FromContext(ctx).V(2).Info("Replaced a dead mount", "pod", h.Dir, "container", s.Container, "path", s.Path)
	}
	if len(replaced) > 0 {
		result.Holders = h.eng.Holders.Among(pids, replaced)
	}
	wasReplaced := func(v *volume) bool { return v.former != nil && v.former.Device != v.published.Device }
	if len(pids) == 0 && (len(replaced) > 0 || slices.ContainsFunc(f.volumes, wasReplaced)) {
		return result, holders.BlindSpot()
	}
	return result, nil
}
