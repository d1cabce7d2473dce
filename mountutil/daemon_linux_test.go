package mountutil_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/engine"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

// lateBindfs starts a daemon in the foreground, which mounts only after a while. It counts the starts.
func lateBindfs(t *testing.T, source, target string, starts *int) mountutil.Spec {
	scratchnode.NeedProgram(t, "bindfs")
	return mountutil.Spec{Source: source, Target: target, Mount: func(context.Context) error {
		*starts++
		daemon := exec.Command("sh", "-c", `sleep 0.3; exec bindfs -f --no-allow-other "$0" "$1"`, source, target)
		if err := daemon.Start(); err != nil {
			return err
		}
		t.Cleanup(func() { _, _ = daemon.Process.Kill(), daemon.Wait() }) // it may have ended with its mount
		return nil
	}}
}

func TestSpecMountIsAwaitedAndRunsOnce(t *testing.T) {
	node := scratchnode.NewNode(t)
	var starts, finishes int
	spec := lateBindfs(t, node.HostDir("db"), filepath.Join(node.Pod(), "mount"), &starts)
	spec.Mounted = func(context.Context) error {
		finishes++
		_, err := os.Stat(filepath.Join(spec.Target, "db"))
		return err
	}

	for range 2 {
		require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, spec))
	}
	assert.Equal(t, []int{1, 1}, []int{starts, finishes})

	require.NoError(t, mountutil.Abort(t.Context(), spec.Target))
	require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, spec))
	assert.Equal(t, []int{2, 2}, []int{starts, finishes})
	node.RequireMounted(1, spec.Target)
}

func TestARetryStartsNoSecondDaemon(t *testing.T) {
	node := scratchnode.NewNode(t)
	var starts, finishes int
	spec := lateBindfs(t, node.HostDir(), node.MountPoint(), &starts)
	spec.Mounted = func(ctx context.Context) error { finishes++; return ctx.Err() }
	ctx, cancel := context.WithCancel(t.Context())
	start := spec.Mount
	spec.Mount = func(ctx context.Context) error { defer cancel(); return start(ctx) }

	require.ErrorIs(t, mountutil.EnsureMounted(ctx, nil, spec), context.Canceled)
	require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, spec))

	assert.Equal(t, []int{1, 1}, []int{starts, finishes})
	node.RequireMounted(1, spec.Target)
}

func TestADaemonThatNeverMountsLeavesTheDeadMount(t *testing.T) {
	node := scratchnode.NewNode(t)
	spec := mountutil.Spec{Target: node.DeadFUSE(node.MountPoint()).Path, Mount: func(context.Context) error { return nil }}

	require.ErrorIs(t, mountutil.EnsureMounted(within(t, 500*time.Millisecond), nil, spec), context.DeadlineExceeded)

	node.Eventually("it is covered again", func() bool { return len(node.Mounts(spec.Target)) == 1 })
	assert.Error(t, writeAsAContainer(spec.Target))
}

func TestAnErrorOfEitherFunctionUndoesTheMount(t *testing.T) {
	refusal := errors.New("hunter2 was refused")
	for name, call := range mountCalls {
		node := scratchnode.NewNode(t)
		path := node.MountPoint()
		for _, spec := range []mountutil.Spec{
			{Source: "tmpfs", FSType: "tmpfs", Mounted: func(context.Context) error { return refusal }},
			{Mount: func(context.Context) error { node.HealthyFUSE(path); return refusal }},
			{Mount: func(context.Context) error { node.HealthyFUSE(path); return nil }, Mounted: func(context.Context) error { return refusal }},
		} {
			spec.Target, spec.SensitiveOptions = path, []string{"mode=0700"}
			if spec.Mount != nil {
				spec.SensitiveOptions = []string{"password=hunter2"}
			}

			err := call(t.Context(), nil, spec)

			require.ErrorIs(t, err, refusal, name)
			node.RequireMounted(0, path)
			if spec.Mount != nil {
				assert.NotContains(t, err.Error(), "hunter2")
			}
		}
	}
}

func TestAMountThatCouldNotBeUndoneIsFinishedByTheRetry(t *testing.T) {
	t.Parallel()
	node := scratchnode.NewNode(t)
	spec := mountutil.Spec{Source: "tmpfs", Target: node.MountPoint(), FSType: "tmpfs"}
	spec.Mounted = func(context.Context) error {
		node.Hold(scratchnode.Here, scratchnode.WorkingDirectory, spec.Target)
		return unix.EAGAIN
	}
	require.ErrorContains(t, mountutil.EnsureMounted(t.Context(), nil, spec), "the mount stays")
	finishes := 0
	spec.Mounted = func(context.Context) error { finishes++; return nil }

	for range 2 {
		require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, spec))
	}

	assert.Equal(t, 1, finishes)
}

// The daemons are started by hand, so that this process remembers nothing of their mounts.
func TestARestartedDriverKeepsItsDaemonsMount(t *testing.T) {
	for program, start := range map[string]func(node *scratchnode.Node, path string) (source string){
		"squashfuse": func(node *scratchnode.Node, path string) string {
			image := filepath.Join(node.Host, "image")
			node.Run("mksquashfs", node.HostDir("db"), image, "-quiet", "-no-progress")
			node.Run("squashfuse", image, path)
			return image
		},
		"fuse-overlayfs": func(node *scratchnode.Node, path string) string {
			layers := "lowerdir=" + node.HostDir("db") + ",upperdir=" + node.HostDir() + ",workdir=" + node.HostDir()
			node.Run("fuse-overlayfs", "-o", layers, path)
			return "overlay"
		},
		"bindfs": func(node *scratchnode.Node, path string) string {
			source := node.HostDir("db")
			node.Run("bindfs", "--no-allow-other", source, path)
			return source
		},
	} {
		t.Run(program, func(t *testing.T) {
			node := scratchnode.NewNode(t)
			path := node.MountPoint()
			source := start(node, path)
			before := node.Mounts(path)
			again := func(context.Context) error { return errors.New("a second daemon was started") }

			for _, spec := range []mountutil.Spec{
				{Source: source, FSType: "fuse." + program}, {Source: source, FSType: "fuse"},
				{Source: source, FSType: program, Mount: again}, {Source: source, Mount: again}, {Mount: again},
			} {
				spec.Target = path
				assert.NoError(t, mountutil.EnsureMounted(t.Context(), nil, spec), "%+v on %+v", spec, before)
			}
			for _, other := range []mountutil.Spec{{Source: "tmpfs", FSType: "tmpfs"}, {Source: source, FSType: "fuse", Options: []string{"noexec"}}, bindSpec(node.HostDir(), "")} {
				other.Target = path
				assert.ErrorIs(t, mountutil.EnsureMounted(t.Context(), nil, other), mountutil.ErrMismatch, "%+v", other)
			}

			assert.Equal(t, before, node.Mounts(path))
			cleanUp(t, node, path, nil)
		})
	}
}

func TestAnotherDirectorysDaemonIsAMismatch(t *testing.T) {
	node := scratchnode.NewNode(t)
	path, starts := node.MountPoint(), 0
	node.Run("bindfs", "--no-allow-other", node.HostDir(), path)

	assert.ErrorIs(t, mountutil.EnsureMounted(t.Context(), nil, lateBindfs(t, node.HostDir(), path, &starts)), mountutil.ErrMismatch)

	assert.Zero(t, starts)
}

func TestOnlyANewFileSystemCountsAsMadeByThisProcess(t *testing.T) {
	node := scratchnode.NewNode(t)
	madeHere := func(spec mountutil.Spec) bool {
		require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, spec))
		m, err := engine.Default().Mounts.Of(unix.AT_FDCWD, spec.Target)
		require.NoError(t, err)
		return engine.Default().Mounts.MadeHere(m)
	}
	served, bound := node.MountPoint(), node.MountPoint()

	assert.True(t, madeHere(mountutil.Spec{Target: served, Mount: func(context.Context) error { node.HealthyFUSE(served); return nil }}))
	assert.False(t, madeHere(mountutil.Spec{Target: bound, Mount: func(context.Context) error { node.Bind(served, bound); return nil }}))
	assert.True(t, madeHere(mountutil.Spec{Source: "tmpfs", Target: node.DeadFUSE(node.MountPoint()).Path, FSType: "tmpfs"}))
}
