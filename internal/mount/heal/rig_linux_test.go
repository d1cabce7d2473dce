package heal_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/mount/heal"
	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

func TestMain(m *testing.M) { scratchnode.Main(m) }

type mount = scratchnode.VolumeMount

const dead = "transport endpoint is not connected"

// rig is a node with one FUSE volume, which is staged, and published to a pod.
type rig struct {
	*scratchnode.Node
	t *testing.T
	// files is what bindfs serves.
	files, staged, pod, published string
	// serve starts a daemon on the staging path, and kill ends the last one.
	serve, kill func()

	pids     []int
	declared map[string][]heal.Declared
}

func newRig(t *testing.T) *rig {
	r := newBareRig(t)
	r.files = r.Mkdir(r.Host, "files")
	for name, content := range map[string]string{"rows": "all rows", "sub/rows": "some rows", "sub/config": "one file"} {
		r.Write(content, r.files, name)
	}
	r.serve = func() {
		daemon := r.Bindfs(r.files, r.staged)
		r.kill = func() {
			require.DirExists(t, r.staged) // this fills the cache, as a running pod does
			daemon.Stop()
		}
	}
	return r.publish()
}

// newQuickRig has a daemon in this process, whose file system has a directory for each name that starts with "dir".
func newQuickRig(t *testing.T) (*rig, func() *scratchnode.FUSE) {
	r := newBareRig(t)
	var server *scratchnode.FUSE
	r.serve = func() {
		server = r.HealthyFUSE(r.staged)
		r.kill = server.Kill
	}
	return r.publish(), func() *scratchnode.FUSE { return server }
}

func newBareRig(t *testing.T) *rig {
	scratchnode.NeedRoot(t)
	n := scratchnode.NewNode(t, scratchnode.NoLoops)
	r := &rig{Node: n, t: t, pod: n.UniquePod(), staged: n.CSIStaged("pv")}
	r.published = n.CSIVolume(r.pod, "pv")
	return r
}

func (r *rig) publish() *rig {
	r.serve()
	r.Bind(r.staged, r.published)
	return r
}

func (r *rig) subPath(path, index string) string {
	source, target := filepath.Join(r.published, path), filepath.Join(r.pod, "volume-subpaths/pv/app", index)
	if info, err := os.Stat(source); err == nil && !info.IsDir() {
		return r.BindFile(source, target)
	}
	return r.Bind(source, target)
}

func (r *rig) run(mounts ...mount) *scratchnode.Container {
	return r.runWorkload(scratchnode.Workload{Name: "app", Mounts: mounts})
}

func (r *rig) runWorkload(w scratchnode.Workload) *scratchnode.Container {
	c := r.RunContainer(r.pod, w)
	r.pids = append(r.pids, c.PID)
	return c
}

// restage is what a driver does for the node after its daemon has died.
func (r *rig) restage() {
	r.kill()
	r.Must(unix.Unmount(r.staged, unix.MNT_DETACH))
	r.serve()
}

// republish is what a driver that does not heal does for the pod.
func (r *rig) republish() {
	r.Must(unix.Unmount(r.published, unix.MNT_DETACH))
	r.Bind(r.staged, r.published)
}

func (r *rig) heal() heal.Result { return r.healWithin(r.t.Context()) }

func (r *rig) healWithin(ctx context.Context) heal.Result {
	r.t.Helper()
	result, err := r.try(ctx)
	require.NoError(r.t, err)
	return result
}

func (r *rig) try(ctx context.Context) (heal.Result, error) {
	pod := heal.Pod{Dir: r.pod, Processes: func() ([]int, error) { return r.pids, nil }, Declared: r.declared}
	return heal.Volumes(ctx, engine.Default(), pod, []heal.Volume{{Published: r.published, Staged: r.staged}})
}

// soon is for a call that is meant to run out of patience.
func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func (r *rig) healAll() heal.Result {
	r.t.Helper()
	result := r.heal()
	require.Empty(r.t, result.Left)
	return result
}

// requireRefused also requires that the container's mounts are as they were.
func (r *rig) requireRefused(c *scratchnode.Container, path, reason string) {
	r.t.Helper()
	before := c.Mounts(path)
	result := r.heal()
	require.Equal(r.t, before, c.Mounts(path))
	require.NotEmpty(r.t, result.Left)
	require.Equal(r.t, heal.Copy{Volume: "pv", Container: "app", Path: path}, result.Left[0].Copy)
	require.ErrorContains(r.t, result.Left[0].Reason, reason)
}

// stacks reports whether a new mount has to go on top of the dead one.
func stacks() bool {
	// A kernel that knows the flag goes on to look at the descriptors.
	return !features.Try(features.MoveBeneath) || unix.MoveMount(-1, "x", -1, "x", features.MoveMountBeneath) == unix.EINVAL //nolint:errorlint // it is a bare errno
}

// rerun runs tests in a process of their own, without a feature of the kernel.
func rerun(t *testing.T, without features.Feature, tests string) {
	scratchnode.NeedRoot(t)
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run", tests)
	cmd.Env = append(os.Environ(), "UNSTICK_DISABLE="+string(without))
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS")
}

// runtime knows the rig's containers, and says that each was started with those mount points.
func (r *rig) runtime(configured ...string) heal.Runtime {
	return heal.Runtime{
		Processes:        func(string) ([]int, error) { return r.pids, nil },
		ConfiguredMounts: func(int) []string { return configured },
	}
}
