package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

var program string

// The tests drive the program as it is shipped.
var build = sync.OnceValue(func() error {
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", program, ".")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
})

func TestMain(m *testing.M) {
	scratchnode.Register("kubelet", func(_ []string, ready func()) error {
		err := os.WriteFile("/proc/self/comm", []byte("kubelet"), 0)
		ready()
		time.Sleep(time.Hour)
		return err
	})
	scratchnode.Isolate()
	dir, err := os.MkdirTemp("", "unstick-agent")
	if err != nil {
		panic(err)
	}
	program = filepath.Join(dir, "unstick-agent")
	code := m.Run()
	_ = os.RemoveAll(dir) // it only holds the program
	os.Exit(code)
}

// rig is a scratch node with one running pod, and its API server.
type rig struct {
	*scratchnode.Node
	t                 testing.TB
	api               *api
	credentials, logs string
}

func newRig(t testing.TB) *rig {
	t.Helper()
	scratchnode.NeedRoot(t)
	scratchnode.NeedProgram(t, "go")
	require.NoError(t, build())
	r := &rig{Node: scratchnode.NewNode(t), t: t, api: newAPI(t)}
	r.credentials = filepath.Dir(r.Write(token, r.Base, "credentials/token"))
	r.Write(r.api.certificate(), r.credentials, "ca.crt")
	r.logs = filepath.Dir(r.Mkdir(r.Base, "logs/kube-system_unstick-agent-x7_"+string(r.pod().uid)))
	return r
}

// pod is a running pod with one emptyDir.
type pod struct {
	uid          types.UID
	dir, scratch string
	container    *scratchnode.Process
}

func (r *rig) pod(edits ...func(*corev1.Pod)) *pod {
	p := r.unlistedPod()
	p.container = r.RunIn(p.dir)
	r.api.put(p.uid, func(object *corev1.Pod) {
		for _, edit := range edits {
			edit(object)
		}
	})
	return p
}

func (r *rig) unlistedPod() *pod {
	dir := r.UniquePod()
	r.Write("", dir, "etc-hosts")
	return &pod{uid: types.UID(filepath.Base(dir)), dir: dir, scratch: r.Fill(r.PodVolume(dir, "empty-dir", "scratch"), "own")}
}

func bidirectional(pod *corev1.Pod) {
	pod.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	pod.Spec.Containers = []corev1.Container{{VolumeMounts: []corev1.VolumeMount{
		{Name: "scratch", MountPropagation: new(corev1.MountPropagationBidirectional)},
	}}}
}

func deleted(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) }

// The names are spelled out, since they are a stored format.
func (p *pod) hold() string  { return p.dir + "/volume-subpaths/scratch/unstick.hold" }
func (p *pod) watch() string { return p.dir + "/volume-subpaths/scratch/.unstick.watch" }

func (r *rig) awaitHold(p *pod) {
	r.t.Helper()
	r.Eventually("the hold", func() bool { return r.Exists(p.hold()) && r.Exists(p.watch()) })
}

// tryTeardown is one attempt of a stock kubelet's. The tests in test/deletionhold show that it acts so.
func (p *pod) tryTeardown() error {
	subPaths := filepath.Dir(p.hold())
	_ = os.Remove(p.watch()) // an earlier attempt has
	if guard := subPaths + "/unstick.guard"; os.Remove(guard) != nil {
		if err := syscall.Unmount(guard+"/0", 0); errors.Is(err, syscall.EBUSY) {
			return err
		}
		_, _ = os.Remove(guard+"/0"), os.Remove(guard) // most pods have none
	}
	if err := os.Remove(subPaths); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(p.scratch)
}

func (r *rig) tearDown(p *pod) {
	r.t.Helper()
	r.Eventually("the kubelet's teardown", func() bool { return p.tryTeardown() == nil })
	r.RequireGone(p.scratch)
}

func (r *rig) awaitEvent(reason string) (event corev1.Event) {
	r.t.Helper()
	r.Eventually("the Event "+reason, func() (found bool) { event, found = r.api.event(reason); return found })
	return event
}

// running is an agent's process.
type running struct {
	*exec.Cmd
	r       *rig
	address string

	mu  sync.Mutex
	log bytes.Buffer
}

func (r *rig) command(args ...string) *exec.Cmd {
	cmd := exec.Command(program, append([]string{
		"--root", r.Root, "--node", nodeName, "--api-server", r.api.URL, "--credentials", r.credentials, "--listen", "127.0.0.1:0",
		"--pod-logs-dir", r.logs,
	}, args...)...)
	cmd.Env = append(os.Environ(), "GOGC=", "POD_NAMESPACE=kube-system", "POD_NAME=unstick-agent-x7")
	return cmd
}

// inContainer is command with the credentials of a container, and no view of the kubelet's directory. setup is a shell's line.
func (r *rig) inContainer(setup string, args ...string) *exec.Cmd {
	secrets := r.t.TempDir()
	agent := r.command(append(args, "--credentials", secrets)...)
	script := setup + `
		mount -t tmpfs tmpfs "$1"; cp "$2"/* "$1"; mount -t tmpfs tmpfs "$3"; shift 3; exec "$@"`
	cmd := exec.Command("unshare", append([]string{"--mount", "sh", "-ec", script, "sh", secrets, r.credentials, r.Base}, agent.Args...)...)
	cmd.Env = agent.Env
	return cmd
}

func (r *rig) fix(args ...string) *running {
	r.t.Helper()
	return r.start(r.command(append([]string{"--mode", "fix"}, args...)...))
}

// start returns once the agent is ready.
func (r *rig) start(cmd *exec.Cmd) *running {
	r.t.Helper()
	a := &running{Cmd: cmd, r: r}
	a.Stderr = a
	r.Must(a.Start())
	r.t.Cleanup(func() {
		_ = a.Process.Kill() // it may have been stopped
		if _, _ = a.Process.Wait(); r.t.Failed() {
			r.t.Log(a.logged())
		}
	})
	r.Eventually("the agent to be ready", func() bool {
		if found := regexp.MustCompile(`"listen":"([^"]+)"`).FindStringSubmatch(a.logged()); found != nil {
			a.address = found[1]
			return a.get("/readyz") == "ok\n"
		}
		require.NotContains(r.t, a.logged(), "Cannot run")
		return false
	})
	return a
}

func (a *running) Write(text []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.log.Write(text)
}

func (a *running) logged() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.log.String()
}

func (a *running) get(path string) string {
	response, err := http.Get("http://" + a.address + path)
	a.r.Must(err)
	body, err := io.ReadAll(response.Body)
	a.r.Must(errors.Join(err, response.Body.Close()))
	return string(body)
}

func (a *running) awaitMetric(line string) {
	a.r.t.Helper()
	a.r.Eventually(line, func() bool { return strings.Contains(a.get("/metrics"), "\n"+line+"\n") })
}

// awaitScans returns when so many more have ended, and so shows that the agent has had its chance to act.
func (a *running) awaitScans(more int) {
	a.r.t.Helper()
	before := a.scans()
	a.r.Eventually("more scans", func() bool { return a.scans() >= before+more })
}

func (a *running) scans() int { return int(a.metric("unstick_scan_duration_seconds_count")) }

func (a *running) metric(name string) (value float64) {
	_, rest, _ := strings.Cut(a.get("/metrics"), "\n"+name+" ")
	_, err := fmt.Sscan(rest, &value)
	a.r.Must(err)
	return value
}

// awaitRest returns when the agent has read the API server, and has ended the scan that follows that.
func (a *running) awaitRest() {
	a.awaitMetric("unstick_api_server_up 1")
	for scans := -1; scans != a.scans(); time.Sleep(time.Second) {
		scans = a.scans()
	}
}

func (a *running) stop() {
	a.r.Must(a.Process.Signal(syscall.SIGTERM))
	a.r.Must(a.Wait())
}
