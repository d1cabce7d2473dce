package wake

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestMain(m *testing.M) {
	scratchnode.Register("call", call)
	scratchnode.Register("call when told", callWhenTold)
	scratchnode.Register("bind", bindPrivately)
	scratchnode.Main(m)
}

// call makes one call on a path, as the kubelet would, and ends when that returns.
func call(args []string, ready func()) error {
	ready()
	switch path := args[1]; args[0] { // each fails once it is woken
	case "statfs":
		_ = unix.Statfs(path, new(unix.Statfs_t))
	case "stat":
		_, _ = os.Stat(path)
	case "mkdir":
		_ = os.Mkdir(path, 0o755)
	case "openat":
		dir, err := unix.Open(filepath.Dir(path), unix.O_PATH, 0)
		_, _ = unix.Openat(dir, filepath.Base(path), unix.O_RDONLY, 0)
		return err
	}
	return nil
}

func callWhenTold(args []string, ready func()) error {
	told := make(chan os.Signal, 1)
	signal.Notify(told, unix.SIGUSR1)
	return call([]string{"statfs", args[0]}, func() { ready(); <-told })
}

// bindPrivately binds one path on another, in a namespace of its own.
func bindPrivately(args []string, ready func()) error {
	if err := errors.Join(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), unix.Mount(args[0], args[1], "", unix.MS_BIND, "")); err != nil {
		return err
	}
	ready()
	time.Sleep(time.Hour)
	return nil
}

// rig is a node with one deleted pod, and a Waker that has yet to notice it.
type rig struct {
	*scratchnode.Node
	t        *testing.T
	pod      string
	engine   *engine.Engine
	config   Config
	kubelet  atomic.Int64
	outcomes chan Outcome
}

func newRig(t *testing.T) *rig {
	r := &rig{Node: scratchnode.NewNode(t), t: t, outcomes: make(chan Outcome, 100)}
	scratchnode.NeedRoot(t)
	r.pod, r.engine = r.UniquePod(), engine.New(engine.Config{LastMountSilence: time.Nanosecond})
	r.config = Config{
		Root: r.Root, Sysfs: r.Sysfs(), Pause: 20 * time.Millisecond,
		Deleted:    func(uid string) bool { return uid == filepath.Base(r.pod) },
		Successors: func(string) []string { return nil },
		Kubelets:   func() ([]int, error) { return []int{int(r.kubelet.Load())}, nil },
		Permit:     func(Subject) bool { return true },
		Report:     func(o Outcome) { r.outcomes <- o },
	}
	return r
}

func (r *rig) volume() string { return r.PodVolume(r.pod, "nfs", "data") }

// block leaves a process blocked in a call on a path.
func (r *rig) block(how, path string) *scratchnode.Process {
	p := r.Start("call", how, path)
	r.Eventually("the call blocks", func() bool {
		stacks, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stack", p.PID))
		for _, file := range stacks {
			if stack, _ := os.ReadFile(file); strings.Contains(string(stack), "fuse") {
				return true
			}
		}
		return false
	})
	return p
}

func (r *rig) blockKubelet(how, path string) *scratchnode.Process {
	p := r.block(how, path)
	r.kubelet.Store(int64(p.PID))
	return p
}

func (r *rig) notice() *Waker {
	ctx, stop := context.WithCancel(context.Background())
	w := New(r.engine, r.config)
	r.t.Cleanup(func() { stop(); w.Wait() })
	require.NoError(r.t, w.Notice(ctx))
	return w
}

// await returns the first outcome with that condition. A force that comes before it ends the test.
// Other reasons to hold back may, since the tests of other packages have processes that cannot be inspected.
func (r *rig) await(fails Condition) Outcome {
	r.t.Helper()
	var seen []Verdict
	for limit := time.After(time.Minute); ; {
		select {
		case o := <-r.outcomes:
			if o.Verdict.Fails == fails {
				require.NoError(r.t, o.Err)
				return o
			}
			require.NotZero(r.t, o.Verdict, "it was forced")
			seen = append(seen, o.Verdict)
		case <-limit:
			r.t.Fatalf("no outcome had the condition %q: %v", fails, seen)
		}
	}
}

func (r *rig) requireWoken(kubelet *scratchnode.Process) Outcome {
	r.t.Helper()
	o := r.await("")
	require.NoError(r.t, kubelet.Wait())
	return o
}

func TestAKubeletIsWokenFromEachKindOfCall(t *testing.T) {
	for name, c := range map[string]struct{ how, below string }{
		"volume statistics":  {"statfs", ""},
		"a subPath's lookup": {"stat", "sub"},
		"a walk":             {"openat", ""},
		"a walk inside":      {"openat", "sub"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			share := r.StalledFUSE(r.volume())
			kubelet := r.blockKubelet(c.how, filepath.Join(share.Path, c.below))
			w := r.notice()

			o := r.requireWoken(kubelet)

			require.Equal(t, []string{filepath.Base(r.pod)}, o.Pods)
			w.Wait()
			r.RequireMounted(1, share.Path)
		})
	}
}

func TestAKubeletIsWokenAfterItsMountWasTakenAway(t *testing.T) {
	r := newRig(t)
	share := r.ServedFUSE(scratchnode.Server{Mute: true}, r.volume())
	kubelet := r.blockKubelet("statfs", share.Path)
	t.Cleanup(share.Kill)
	var gone atomic.Bool
	r.config.Permit = func(Subject) bool { return gone.Load() }
	r.notice()

	r.Must(unix.Unmount(share.Path, unix.MNT_DETACH))
	r.Must(os.Remove(share.Path))
	gone.Store(true)

	r.requireWoken(kubelet)
}

func TestWhatADeletedPodOwnsDoesNotHoldAWakeBack(t *testing.T) {
	r := newRig(t)
	driver := r.Driver("share.example.com")
	staged := r.StalledFUSE(driver.Staged("data"))
	target := r.Bind(staged.Path, driver.Target(r.pod, "data"))
	r.Bind(target, r.Mkdir(r.pod, "volume-subpaths/data/app/0"))
	r.RunIn(r.pod)                                                // its sandbox
	r.Hold(scratchnode.PrivateNamespace, scratchnode.Nothing, "") // a service with copies of the node's mounts
	r.block("statfs", target)                                     // a monitor
	kubelet := r.blockKubelet("stat", staged.Path)
	r.notice()

	require.Equal(t, []string{"kubernetes.io/csi", "share.example.com"}, r.requireWoken(kubelet).Drivers)
}

func TestAWakeHoldsBackForAnybodyElse(t *testing.T) {
	for name, c := range map[string]struct {
		// use returns a function that ends the use.
		use   func(r *rig, staged string) (end func())
		fails Condition
		says  string
	}{
		"a running pod": {func(r *rig, staged string) func() {
			target := r.Bind(staged, r.Driver("share.example.com").Target(r.Pod(), "other"))
			return func() { r.Must(unix.Unmount(target, 0)) }
		}, OnlyDeletedPods, "not deleted"},
		"a pod that is about to get the volume": {func(r *rig, _ string) func() {
			target := r.Driver("share.example.com").Target(r.Pod(), "data")
			return func() { r.Must(os.RemoveAll(filepath.Dir(target))) }
		}, OnlyDeletedPods, "not deleted"},
		"another staged volume": {func(r *rig, staged string) func() {
			other := r.Bind(staged, r.Driver("share.example.com").Staged("other"))
			return func() { r.Must(unix.Unmount(other, 0)) }
		}, NoOtherUser, "globalmount"},
		"the host's mount": {func(r *rig, staged string) func() {
			dir := r.Bind(staged, r.HostDir())
			return func() { r.Must(unix.Unmount(dir, 0)) }
		}, NoOtherUser, "the mount at"},
		"a mount in another namespace": {func(r *rig, staged string) func() {
			return r.StartIn(unix.CLONE_NEWNS, "bind", staged, r.HostDir()).Stop
		}, NoOtherUser, "of pid"},
		"a holder": {func(r *rig, staged string) func() {
			return r.Hold(scratchnode.Here, scratchnode.Handle, staged).Stop
		}, NoOtherUser, "open file"},
		"a process that makes a directory": {func(r *rig, staged string) func() {
			return r.block("mkdir", staged+"/new").Stop
		}, NothingDirty, "not known to be a read"},
		"a container without the volume": {func(r *rig, _ string) func() {
			join := r.PodCgroup(r.pod)
			container := r.StartIn(unix.CLONE_NEWNS, "bind", r.Write("", r.Mkdir(r.pod, "containers/app"), "1a2b"), r.Write("", r.HostDir(), "log"))
			join(container.PID)
			return container.Stop
		}, ContainersEnded, "pid"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			driver := r.Driver("share.example.com")
			share := r.StalledFUSE(driver.Staged("data"))
			target := r.Bind(share.Path, driver.Target(r.pod, "data"))
			end := c.use(r, share.Path)
			kubelet := r.blockKubelet("statfs", target)
			r.notice()

			require.Contains(t, r.await(c.fails).Verdict.Reason, c.says)
			require.True(t, share.Connected())

			end()
			r.requireWoken(kubelet)
		})
	}
}

func TestASuccessorThatGetsAMountOfItsOwnHoldsNoWakeBack(t *testing.T) {
	r := newRig(t)
	r.config.Successors = func(string) []string { return []string{"successor"} }
	share := r.StalledFUSE(r.Driver("share.example.com").Target(r.pod, "data"))
	kubelet := r.blockKubelet("statfs", share.Path)
	r.notice()

	r.requireWoken(kubelet)
}

func TestAWakeHoldsBackForAHolderOfADetachedMount(t *testing.T) {
	r := newRig(t)
	share := r.HealthyFUSE(r.volume())
	dir := r.Bind(share.Path, r.HostDir())
	r.Hold(scratchnode.Here, scratchnode.WorkingDirectory, dir)
	r.Must(unix.Unmount(dir, unix.MNT_DETACH))
	share.Become(scratchnode.Server{Mute: true})
	r.blockKubelet("statfs", share.Path)
	t.Cleanup(share.Kill)
	r.notice()

	require.Contains(t, r.await(NoOtherUser).Verdict.Reason, "working directory")
	require.True(t, share.Connected())
}

func TestAWakeHoldsBackWithoutAReasonOrTheFacts(t *testing.T) {
	for name, c := range map[string]struct {
		change func(r *rig)
		fails  Condition
		says   string
	}{
		"the kubelet waits elsewhere": {func(r *rig) { r.blockKubelet("statfs", r.StalledFUSE(r.HostDir()).Path) }, KubeletBlocked, "no thread"},
		"no debugfs":                  {func(r *rig) { r.Tmpfs(r.config.Sysfs, "kernel/debug") }, AllKnown, "debugfs must be mounted"},
		"no fusectl":                  {func(r *rig) { r.Tmpfs(r.config.Sysfs, "fs/fuse/connections") }, AllKnown, "fusectl must be mounted"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			share := r.StalledFUSE(r.volume())
			r.blockKubelet("statfs", share.Path)
			c.change(r)
			r.notice()

			require.Contains(t, r.await(c.fails).Verdict.Reason, c.says)
			require.True(t, share.Connected())
		})
	}
}

func TestADaemonThatComesBackWithinItsGraceIsLetGo(t *testing.T) {
	r := newRig(t)
	r.engine.LastMountSilence = time.Hour
	share := r.ServedFUSE(scratchnode.Server{StallUntil: time.Now().Add(time.Second)}, r.volume())
	kubelet := r.Start("call", "statfs", share.Path)
	r.kubelet.Store(int64(kubelet.PID))

	r.notice().Wait()

	require.Empty(t, r.outcomes)
	require.NoError(t, kubelet.Wait())
	require.True(t, share.Connected())
	r.Must(unix.Unmount(share.Path, unix.MNT_DETACH))
	r.Eventually("nothing keeps the file system alive", func() bool { return !share.Connected() })
}

func TestEachDeletedPodHasItsOwnGracePeriod(t *testing.T) {
	r := newRig(t)
	share, later := r.StalledFUSE(r.volume()), r.Pod()
	r.Bind(share.Path, r.PodVolume(later, "nfs", "data"))
	kubelet := r.blockKubelet("statfs", share.Path)
	var both atomic.Bool
	r.config.Grace = 500 * time.Millisecond
	r.config.Deleted = func(uid string) bool { return uid == filepath.Base(r.pod) || both.Load() }
	r.notice()
	r.await(OnlyDeletedPods)

	deleted := time.Now()
	both.Store(true)

	require.Len(t, r.requireWoken(kubelet).Pods, 2)
	require.GreaterOrEqual(t, time.Since(deleted), r.config.Grace)
}

func TestAPodThatIsNotDeletedIsNotWatched(t *testing.T) {
	r := newRig(t)
	share := r.StalledFUSE(r.PodVolume(r.Pod(), "nfs", "data"))

	r.notice().Wait()

	require.False(t, share.Asked())
}

func TestAPendingWriteHoldsAWakeBackAndIsSaved(t *testing.T) {
	scratchnode.NeedProgram(t, "bindfs")
	for says, sent := range map[string]bool{"has not sent": false, "not known to be a read": true} {
		t.Run(says, func(t *testing.T) {
			r := newRig(t)
			backend, volume := r.HostDir(), r.volume()
			stored := r.Write("old", backend, "file")
			daemon := exec.Command("bindfs", "-f", backend, volume)
			r.Must(daemon.Start())
			t.Cleanup(func() { _, _ = daemon.Process.Kill(), daemon.Wait() }) // it is killed
			r.Eventually("bindfs has mounted", func() bool { return r.Exists(volume + "/file") })
			// A child that starts later would close the file, and so wait for the daemon.
			kubelet := r.Start("call when told", volume)
			r.kubelet.Store(int64(kubelet.PID))
			fd, err := unix.Open(volume+"/file", unix.O_RDWR|unix.O_CLOEXEC, 0)
			r.Must(err)
			page, err := unix.Mmap(fd, 0, len("old"), unix.PROT_WRITE, unix.MAP_SHARED)
			r.Must(err)
			copy(page, "new")
			r.Must(daemon.Process.Signal(unix.SIGSTOP))
			r.Must(unix.Waitid(unix.P_PID, daemon.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
			if sent {
				r.Must(unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE))
			}
			r.Must(unix.Kill(kubelet.PID, unix.SIGUSR1))
			r.notice()

			reason := r.await(NothingDirty).Verdict.Reason

			r.Must(errors.Join(daemon.Process.Signal(unix.SIGCONT), unix.Munmap(page), unix.Close(fd)))
			content, err := os.ReadFile(stored)
			r.Must(err)
			require.Equal(t, "new", string(content))
			require.Contains(t, reason, says)
		})
	}
}
