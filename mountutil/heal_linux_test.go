package mountutil_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/unstick/unstick/internal/sys/features"
	"github.com/unstick/unstick/internal/testutil/scratchnode"
	"github.com/unstick/unstick/mountutil"
)

// internal/mount/heal tests what becomes of each kind of copy. These tests are about the call.

func init() {
	scratchnode.Register("heal without hostPID", func(args []string, ready func()) error {
		err := mountutil.EnsureMounted(context.Background(), nil, healingBind(args[0], args[1]))
		if err == nil || !strings.Contains(err.Error(), "hostPID") {
			return errors.Join(errors.New("the error does not name hostPID"), err)
		}
		ready()
		return nil
	})
}

func healingBind(source, target string) mountutil.Spec {
	return mountutil.Spec{Source: source, Target: target, Options: []string{"bind"}, Heal: true}
}

// runningPod has a FUSE volume, whole on /data and as a subPath on /part.
type runningPod struct {
	node                    *scratchnode.Node
	server                  *scratchnode.FUSE
	dir, published, subPath string
	app                     *scratchnode.Container
}

func newRunningPod(t testing.TB, node *scratchnode.Node) *runningPod {
	if !features.Try(features.MountSetattr) {
		t.Skip("healing has no fallback")
	}
	pod := node.UniquePod()
	p := &runningPod{node: node, dir: pod, server: node.HealthyFUSE(node.CSIStaged("pv")), published: node.CSIVolume(pod, "pv")}
	require.NoError(t, p.publish(t))
	p.subPath = node.Bind(filepath.Join(p.published, "dir"), pod, "volume-subpaths/pv/app/1")
	p.app = node.RunContainer(pod, scratchnode.Workload{Name: "app", Mounts: []scratchnode.VolumeMount{
		{Source: p.published, Path: "/data"}, {Source: p.subPath, Path: "/part"},
	}})
	return p
}

func (p *runningPod) publish(t testing.TB) error {
	return mountutil.EnsureMounted(t.Context(), nil, healingBind(p.server.Path, p.published))
}

func (p *runningPod) restartDaemon() {
	p.server.Kill()
	p.node.Must(unix.Unmount(p.server.Path, unix.MNT_DETACH))
	p.server = p.node.HealthyFUSE(p.server.Path)
}

func (p *runningPod) requireAlive(t testing.TB) {
	for _, path := range []string{p.published, p.subPath, p.app.Path("/data"), p.app.Path("/part")} {
		require.NoError(t, unix.Statfs(path, new(unix.Statfs_t)), path)
	}
}

func TestHealReachesARunningContainer(t *testing.T) {
	p := newRunningPod(t, scratchnode.NewNode(t))
	p.restartDaemon()

	require.NoError(t, p.publish(t))

	p.requireAlive(t)
	healed := p.app.Mounts("/")
	require.NoError(t, p.publish(t))
	require.Equal(t, healed, p.app.Mounts("/"))
}

func TestHealFollowsADaemonOnThePodsOwnPath(t *testing.T) {
	p := newRunningPod(t, scratchnode.NewNode(t))
	p.server.Kill()
	spec := mountutil.Spec{Target: p.published, Heal: true, Mount: func(context.Context) error { return errors.New("no credentials") }}
	require.ErrorContains(t, mountutil.EnsureMounted(t.Context(), nil, spec), "no credentials")

	spec.Mount = func(context.Context) error {
		p.node.HealthyFUSE(p.published)
		return nil
	}
	require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, spec))

	p.requireAlive(t)
}

func TestWithoutHealOnlyTheTargetIsReplaced(t *testing.T) {
	p := newRunningPod(t, scratchnode.NewNode(t))
	p.restartDaemon()
	spec := healingBind(p.server.Path, p.published)
	spec.Heal = false
	before := p.app.Mounts("/")

	require.NoError(t, mountutil.EnsureMounted(t.Context(), nil, spec))
	require.Equal(t, before, p.app.Mounts("/"))

	// Only the subPath still tells whose its copy is.
	require.NoError(t, p.publish(t))
	require.NoError(t, unix.Statfs(p.app.Path("/part"), new(unix.Statfs_t)))
	require.ErrorIs(t, unix.Statfs(p.app.Path("/data"), new(unix.Statfs_t)), unix.ENOTCONN)
}

// While publishing fails, the kubelet restarts none of the pod's containers.
func TestWhatHealHasToLeaveFailsOnlyOneCall(t *testing.T) {
	p := newRunningPod(t, scratchnode.NewNode(t))
	p.node.RunContainer(p.dir, scratchnode.Workload{Name: "sidecar", Mounts: []scratchnode.VolumeMount{
		{Source: p.published, Path: "/data"}, {Path: "/data/dir-of-its-own"},
	}})
	p.restartDaemon()

	require.ErrorContains(t, p.publish(t), "not healed: /data in container sidecar")

	p.requireAlive(t)
	require.NoError(t, p.publish(t))
}

func TestAHealerThatHangsKeepsNobodyFromMounting(t *testing.T) {
	p := newRunningPod(t, scratchnode.NewNode(t))
	lock, err := os.Open(p.dir)
	require.NoError(t, err)
	defer lock.Close()
	require.NoError(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	p.restartDaemon()

	require.Error(t, mountutil.EnsureMounted(soon(t), nil, healingBind(p.server.Path, p.published)))

	require.DirExists(t, filepath.Join(p.published, "dir"))
}

func TestHealWithoutHostPIDSaysWhatIsLeft(t *testing.T) {
	p := newRunningPod(t, scratchnode.NewNode(t))
	p.restartDaemon()

	require.NoError(t, p.node.StartContainer("heal without hostPID", p.server.Path, p.published).Wait())

	require.DirExists(t, filepath.Join(p.subPath, "dir"))
	require.ErrorIs(t, unix.Statfs(p.app.Path("/data"), new(unix.Statfs_t)), unix.ENOTCONN)
}

// BenchmarkHeal replaces a published path, a subPath and two mounts in a container. Each other pod has ten mounts
// and two processes. It also compares the time with that of a replacement without Heal.
func BenchmarkHeal(b *testing.B) {
	for _, pods := range []int{1, 250} {
		b.Run(fmt.Sprint(pods, " pods"), func(b *testing.B) {
			node := scratchnode.NewNode(b, scratchnode.NoLoops)
			p := newRunningPod(b, node)
			unhealed := node.Bind(p.server.Path, node.CSIVolume(node.Pod(), "pv"))
			for range pods - 1 {
				node.CrowdedPod()
				for range 2 {
					process := exec.CommandContext(b.Context(), "sleep", "600")
					require.NoError(b, process.Start())
					b.Cleanup(func() { _ = process.Wait() }) // it has been killed
				}
			}
			var plain time.Duration
			for b.Loop() {
				b.StopTimer()
				p.restartDaemon()
				began := time.Now()
				require.NoError(b, mountutil.EnsureMounted(b.Context(), nil, mountutil.Spec{Source: p.server.Path, Target: unhealed, Options: []string{"bind"}}))
				plain += time.Since(began)
				b.StartTimer()
				require.NoError(b, p.publish(b))
			}
			p.requireAlive(b)
			b.ReportMetric(float64(b.Elapsed())/float64(plain), "x-without-heal")
			b.ReportMetric(1000*(b.Elapsed()-plain).Seconds()/float64(b.N), "healing-ms/op")
		})
	}
}
