package controlplane

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/testutil/scratchnode"
)

// node is a scratch node in the cluster, with a namespace for its pods. Both have its name.
type node struct {
	*scratchnode.Node
	t          *testing.T
	name, logs string
	kubelet    *kubelet
}

func newNode(t *testing.T) *node {
	scratchnode.NeedRoot(t)
	n := &node{Node: scratchnode.NewNode(t, scratchnode.NoLoops), t: t, name: "test-" + strings.ToLower(rand.Text()[:6])}
	n.logs = n.Mkdir(n.Base, "logs")
	// This process only shows the agent which mount namespace is the kubelet's.
	n.Start("kubelet")
	room := corev1.ResourceList{"cpu": resource.MustParse("2"), "memory": resource.MustParse("4Gi"), "pods": resource.MustParse("110")}
	n.Must(create("/api/v1/nodes", &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.name, Labels: map[string]string{"kubernetes.io/os": "linux", "pool": n.name}},
		Status:     corev1.NodeStatus{Capacity: room, Allocatable: room},
	}))
	n.Must(create("/api/v1/namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: n.name}}))

	n.kubelet = &kubelet{node: n.name, dir: t.TempDir(), agents: map[types.UID]*agent{}}
	stop, stopped := make(chan struct{}), make(chan error)
	go func() { stopped <- n.kubelet.run(stop) }()
	t.Cleanup(func() {
		close(stop)
		if failure, logs := <-stopped, n.kubelet.killAll(); t.Failed() {
			t.Logf("the kubelet's last failure: %v\n%s", failure, logs)
		}
		assert.NoError(t, remove(n.path()))
	})
	return n
}

func (n *node) path() string { return "/api/v1/nodes/" + n.name }

// values puts a release on this node alone. Its agent must never work on the root of the machine that runs the tests.
func (n *node) values(extraArgs ...string) []string {
	return []string{
		"--set", "nodeSelector.pool=" + n.name, "--set", "kubeletRoot=" + n.Root,
		"--set", "extraArgs={" + strings.Join(append(extraArgs, "--interval=1s"), ",") + "}",
	}
}

// logsFlag is not among the values, since the last release's agent lacks it.
func (n *node) logsFlag() string { return "--pod-logs-dir=" + n.logs }

func (n *node) helm(args ...string) {
	n.t.Helper()
	_, err := helm(args...)
	n.Must(err)
}

func (n *node) installChart(chart, release, mode string, extraArgs ...string) *agent {
	n.t.Helper()
	n.t.Cleanup(func() {
		_, err := helm("uninstall", release, "--ignore-not-found")
		assert.NoError(n.t, err)
		n.awaitNoAgent(release)
	})
	n.helm(append([]string{"install", release, chart, "--set", "mode=" + mode}, n.values(extraArgs...)...)...)
	return n.awaitAgent(release, nil)
}

// install returns once the agent is ready, and has read its node.
func (n *node) install(release, mode string, extraArgs ...string) *agent {
	n.t.Helper()
	a := n.installChart(currentChart, release, mode, append(extraArgs, n.logsFlag())...)
	n.awaitMetric(a, "unstick_api_server_up 1")
	return a
}

// awaitAgent returns a release's only agent, once that is ready and is not the old one.
func (n *node) awaitAgent(release string, old *agent) *agent {
	n.t.Helper()
	var ready []*agent
	await(n.t, "the agent of "+release, func() bool {
		var present int
		ready, present = n.kubelet.ready(release)
		return present == 1 && len(ready) == 1 && ready[0] != old
	})
	return ready[0]
}

func (n *node) awaitNoAgent(release string) {
	n.t.Helper()
	await(n.t, "the end of "+release, func() bool { _, present := n.kubelet.ready(release); return present == 0 })
}

func (n *node) awaitMetric(a *agent, line string) {
	n.t.Helper()
	await(n.t, line, func() bool { return a.hasMetric(line) })
}

// awaitScans returns when so many more have ended, and so shows that the agent has had its chance to act.
func (n *node) awaitScans(a *agent, more int) {
	n.t.Helper()
	counts := map[string]bool{}
	await(n.t, "more scans", func() bool {
		if _, rest, found := strings.Cut(a.current.Load().get("/metrics"), "\nunstick_scan_duration_seconds_count "); found {
			counts[strings.Fields(rest)[0]] = true
		}
		return len(counts) > more
	})
}

// events returns what this node's agents have said for a reason, in any namespace.
func (n *node) events(reason string) []corev1.Event {
	n.t.Helper()
	all := mustGet[corev1.EventList](n.t, "/api/v1/events?fieldSelector=source=unstick-agent,reason="+reason).Items
	return slices.DeleteFunc(all, func(e corev1.Event) bool { return e.Source.Host != n.name })
}

func (n *node) awaitEvent(reason string) corev1.Event {
	n.t.Helper()
	await(n.t, "the Event "+reason, func() bool { return len(n.events(reason)) > 0 })
	return n.events(reason)[0]
}

// condition returns "" if the node has none of the agent's.
func (n *node) condition() corev1.ConditionStatus {
	n.t.Helper()
	for _, c := range mustGet[corev1.Node](n.t, n.path()).Status.Conditions {
		if c.Type == "VolumeTeardownStuck" {
			return c.Status
		}
	}
	return ""
}

// pod is a running pod with one emptyDir.
type pod struct {
	node              *node
	name, path, uid   string
	scratch, subPaths string
	process           *scratchnode.Process
}

func (n *node) pod(name string, edits ...func(*corev1.Pod)) *pod {
	n.t.Helper()
	object := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
		NodeName: n.name,
		Volumes:  []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
		Containers: []corev1.Container{{
			Name: "app", Image: "app", VolumeMounts: []corev1.VolumeMount{{Name: "scratch", MountPath: "/scratch"}},
		}},
	}}
	for _, edit := range edits {
		edit(&object)
	}
	// A new namespace takes pods once a controller has made its service account.
	n.Must(poll(func() error { return create("/api/v1/namespaces/"+n.name+"/pods", &object) }))
	dir := n.Mkdir(n.Root, "pods", string(object.UID))
	p := &pod{node: n, name: name, path: podPath(n.name, name), uid: string(object.UID), process: n.RunIn(dir), subPaths: dir + "/volume-subpaths/scratch"}
	n.Write("", dir, "etc-hosts")
	n.Mkdir(n.logs, n.name+"_"+name+"_"+p.uid)
	p.scratch = n.Fill(n.PodVolume(dir, "empty-dir", "scratch"), "own")
	n.Must(patch(p.path+"/status", `{"status": {"phase": "Running"}}`))
	return p
}

func bidirectional(pod *corev1.Pod) {
	app := &pod.Spec.Containers[0]
	app.SecurityContext, app.VolumeMounts[0].MountPropagation = &corev1.SecurityContext{Privileged: new(true)}, new(corev1.MountPropagationBidirectional)
}

func ignored(pod *corev1.Pod) { pod.Annotations = map[string]string{"unstick/ignore": "true"} }

// bindHostDir returns a directory of the host, which the pod has then bound in its emptyDir.
func (p *pod) bindHostDir() string {
	host := p.node.HostDir("db.sqlite")
	p.node.Bind(host, p.scratch, "data")
	return host
}

func (p *pod) held() bool { return p.node.Exists(p.subPaths + "/unstick.hold") }

func (p *pod) awaitHold() {
	p.node.t.Helper()
	await(p.node.t, "the hold on "+p.name, func() bool { return p.held() && p.node.Exists(p.subPaths+"/.unstick.watch") })
}

// stop ends the pod's process and takes its logs, and with them its name, as the kubelet does to a deleted pod.
func (p *pod) stop() {
	p.process.Stop()
	p.node.Must(os.Remove(filepath.Join(p.node.logs, p.node.name+"_"+p.name+"_"+p.uid)))
}

func (p *pod) delete() {
	p.node.t.Helper()
	p.node.Must(remove(p.path))
	p.stop()
}

// tryTeardown is one attempt of a stock kubelet's: it cleans the subPaths, and then deletes the emptyDir through any mount.
// The tests in test/deletionhold show that it acts so.
func (p *pod) tryTeardown() error {
	containers, _ := os.ReadDir(p.subPaths) // most pods have none
	for _, container := range containers {
		if !container.IsDir() {
			continue
		}
		dir := filepath.Join(p.subPaths, container.Name())
		points, err := os.ReadDir(dir)
		for _, point := range points {
			if err = unix.Unmount(filepath.Join(dir, point.Name()), 0); err == nil || errors.Is(err, unix.EINVAL) {
				err = os.Remove(filepath.Join(dir, point.Name()))
			}
		}
		if err = errors.Join(err, os.Remove(dir)); err != nil {
			return err
		}
	}
	if err := os.Remove(p.subPaths); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(p.scratch)
}

func (p *pod) tearDown() {
	p.node.t.Helper()
	require.NoError(p.node.t, poll(p.tryTeardown), "the teardown of %s", p.name)
	p.node.RequireGone(p.scratch)
}

func (p *pod) awaitDeletion() {
	p.node.t.Helper()
	await(p.node.t, "the deletion of "+p.name, func() bool { return mustGet[corev1.Pod](p.node.t, p.path).DeletionTimestamp != nil })
}
