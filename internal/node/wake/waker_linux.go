package wake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/unstick/unstick/internal/sys/deadline"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/mounttable"
	"github.com/unstick/unstick/internal/sys/report"
)

// Config has no optional field. Its functions are called from several goroutines.
type Config struct {
	// Root is the kubelet's root, with its symlinks resolved.
	Root string
	// Sysfs is where sysfs is mounted, with debugfs and fusectl in their usual places.
	Sysfs string
	// Grace is how long a file system has to be silent. FUSE has at least the engine's LastMountSilence, since a force
	// ends it for good.
	Grace time.Duration
	// Pause is the time between two looks at a silent file system.
	Pause time.Duration
	// Deleted reports whether the pod with that UID has been deleted.
	Deleted func(uid string) bool
	// Successors returns the UIDs of the pods that have yet to start, and share a claim with the pod of that UID.
	Successors func(uid string) []string
	// Kubelets returns the kubelet's processes.
	Kubelets func() ([]int, error)
	// Permit is asked last, when every condition holds. A force only follows if it returns true.
	Permit func(Subject) bool
	// Report is told of each force, and of each new reason to hold back that two looks in a row have found.
	Report func(Outcome)
}

// Subject is a file system that deleted pods use.
type Subject struct {
	// What names it, as in "nfs4 on server:/export".
	What string
	// Pods holds the UIDs of those pods, and Drivers the names of the volume plugins and CSI drivers that mounted it.
	Pods, Drivers []string
}

// Outcome is a force, or a reason to hold back.
type Outcome struct {
	Subject
	// Verdict is zero if a force was tried. Forces counts those on this file system so far, and Err says why this one failed.
	Verdict Verdict
	Forces  int
	Err     error
}

// Waker watches the silent file systems of one node's deleted pods.
type Waker struct {
	engine   *engine.Engine
	config   Config
	watchers sync.WaitGroup

	mu sync.Mutex
	// watched holds the deleted pods of each file system that is being watched.
	watched map[mounttable.Device][]string
}

// New returns a Waker that watches nothing yet.
func New(e *engine.Engine, config Config) *Waker {
	return &Waker{engine: e, config: config, watched: map[mounttable.Device][]string{}}
}

// Notice begins to watch each file system with a server that a deleted pod has mounted. A watch lasts until the server
// answers, or nothing is left to wake, or ctx ends. Call it as soon as a pod is deleted, and again while the pod stays:
// a mount that has been taken away can no longer be found.
func (w *Waker) Notice(ctx context.Context) error {
	table, err := w.engine.Mounts.Read()
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	var failures report.Failures
	for i := range table.Mounts {
		m := &table.Mounts[i]
		if !m.HasServer() || w.watched[m.Device] != nil {
			continue
		}
		uid := podAt(w.config.Root, m.Point)
		if uid == "" || !w.config.Deleted(uid) || !isWithinReach(table, m) {
			continue
		}
		pinned, err := newPin(m)
		if pinned == nil {
			failures.Add(err)
			continue
		}
		fs := newFileSystem(w.config.Root, m, pinned, w.engine.Now)
		fs.noteMounts(table, w.config.Deleted)
		w.watched[m.Device] = []string{uid}
		w.watchers.Add(1)
		go w.watch(ctx, fs)
	}
	return failures.Err()
}

// Concerns reports whether a watch is about the pod. One can outlast the pod's directory, as for a staged mount.
func (w *Waker) Concerns(uid string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, pods := range w.watched {
		if slices.Contains(pods, uid) {
			return true
		}
	}
	return false
}

// Wait returns when every watch has ended.
func (w *Waker) Wait() { w.watchers.Wait() }

// isWithinReach reports whether m's path leads to it without a lookup on a server, which could block.
func isWithinReach(table *mounttable.Table, m *mounttable.Mount) bool {
	return table.IsVisible(m) && !slices.ContainsFunc(table.Above(m), (*mounttable.Mount).HasServer)
}

const (
	// A search reads every process, so the pauses between those that change nothing double, up to this many times Pause.
	longestPause = 16
	// A kubelet needs a force for each call that it makes. One that needs more than this is getting nowhere.
	promptForces = 20
)

func (w *Waker) watch(ctx context.Context, fs *fileSystem) {
	defer w.watchers.Done()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.watched, fs.mount.Device)
		fs.pin.close()
	}()
	var previous, reported Condition
	forces := 0
	for pause := w.config.Pause; ; {
		// Reading a process's memory waits for a lock that the process may hold while it is stuck.
		facts, err := deadline.Do(ctx, w.engine.Guard, "wake.gather", fmt.Sprint(fs.mount.Device), func() (Facts, error) { return w.gather(ctx, fs) })
		if err != nil || ctx.Err() != nil {
			return
		}
		outcome := Outcome{Subject: fs.subject(), Verdict: Decide(facts)}
		w.mu.Lock()
		w.watched[fs.mount.Device] = append([]string{}, outcome.Pods...)
		w.mu.Unlock()
		fails := outcome.Verdict.Fails
		forcing := fails == "" && w.config.Permit(outcome.Subject)
		switch {
		case forcing:
			forces++
			outcome.Forces, outcome.Err = forces, fs.pin.force()
			w.config.Report(outcome)
		case fails == "", fails == SilentForGrace, fails == KubeletBlocked && forces > 0:
			// The last is a kubelet that has been woken, and is between two attempts.
		case fails == previous && fails != reported:
			reported = fails
			w.config.Report(outcome)
		}
		if stalled := fails == previous && (!forcing || forces > promptForces); facts.Searched && stalled {
			pause = min(2*pause, longestPause*w.config.Pause)
		} else {
			pause = w.config.Pause
		}
		if previous = fails; !w.engine.Sleep(ctx, pause) {
			return
		}
	}
}

var errSettled = errors.New("the file system answers, or nothing is left to wake")

// gather learns the cheap facts first, and the others only if those allow a force. Its only error is errSettled.
func (w *Waker) gather(ctx context.Context, fs *fileSystem) (Facts, error) {
	f := Facts{Type: fs.mount.Type, Grace: w.config.Grace}
	if fs.mount.IsFUSE() {
		f.Grace = max(f.Grace, w.engine.LastMountSilence)
	}
	if f.Silent = w.silence(ctx, fs); f.Silent == 0 {
		return f, errSettled
	}
	table, err := w.engine.Mounts.Read()
	if f.Unknown = err; err != nil {
		return f, nil //nolint:nilerr // it is among the facts
	}
	mounted := fs.noteMounts(table, w.config.Deleted)
	if Decide(f).Fails == SilentForGrace {
		return f, nil
	}

	kubelet, err := w.kubeletsProcesses()
	waiters, waitersErr := fs.waitersAmong(kubelet)
	f.KubeletWaits, f.Unknown = len(waiters) > 0, cmp.Or(err, waitersErr)
	switch fails := Decide(f).Fails; {
	case fails == KubeletBlocked && !mounted:
		return f, errSettled
	case fails != AllKnown || f.Unknown != nil:
		return f, nil //nolint:nilerr // it is among the facts
	}

	first, firstErr := fs.pendingWrites(w.config.Sysfs)
	w.engine.Sleep(ctx, w.config.Pause/2)
	usersErr := w.findUsers(ctx, fs, &f, kubelet)
	second, secondErr := fs.pendingWrites(w.config.Sysfs)
	f.Searched, f.Looks, f.Unknown = true, []Writes{first, second}, cmp.Or(firstErr, usersErr, secondErr)
	// The server may have come back during the search.
	if f.Silent = w.silence(ctx, fs); f.Silent == 0 {
		return f, errSettled
	}
	return f, nil
}

// silence returns 0 if the file system answers, even with an error. Silence from before a pod's deletion does not
// count, since a volume is its driver's first.
func (w *Waker) silence(ctx context.Context, fs *fileSystem) time.Duration {
	result := w.engine.Health.ProbeOpened(ctx, fs.pin.open, fs.mount, w.config.Pause)
	if result.Health != report.Hung {
		return 0
	}
	return max(min(result.Silent, w.engine.Since(fs.noticed)), time.Nanosecond)
}
