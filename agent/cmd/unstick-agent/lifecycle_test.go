package main

import (
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/unstick/unstick/agent/internal/cluster"
)

const ownDaemonSet = "--daemonset=unstick-agent"

func TestAnUninstallLeavesNoHoldAndLosesNoFile(t *testing.T) {
	t.Parallel()
	for name, uninstall := range map[string]func(*api){
		"its rights have gone":      func(a *api) { a.refusal = http.StatusForbidden },
		"its account has gone":      func(a *api) { a.refusal = http.StatusUnauthorized },
		"its DaemonSet has gone":    func(a *api) { a.daemonSet = "" },
		"its DaemonSet is going":    func(a *api) { a.daemonSet = `{"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}` },
		"its node leaves a pool":    func(a *api) { a.daemonSet = `{"spec": {"template": {"spec": {"nodeSelector": {"pool": "canary"}}}}}` },
		"its node gets a new taint": func(a *api) { a.node.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoExecute}} },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			bare, tidy, careless, host := r.pod(bidirectional), r.pod(), r.pod(), r.HostDir("db.sqlite")
			sidecars := r.Bind(host, tidy.scratch, "data")
			r.Bind(host, careless.scratch, "data")
			agent := r.fix(ownDaemonSet)
			agent.awaitMetric("unstick_holds 3")

			r.api.do(func() { uninstall(r.api) })
			agent.stop()

			for _, p := range []*pod{bare, tidy, careless} {
				require.NoFileExists(t, p.hold())
				require.NoDirExists(t, p.watch())
			}
			require.Empty(t, r.api.conditions())
			require.NoError(t, bare.tryTeardown())
			r.Must(unix.Unmount(sidecars, 0))
			require.NoError(t, tidy.tryTeardown())
			require.Empty(t, r.Mounts(tidy.dir))
			require.Error(t, careless.tryTeardown())
			r.RequireIntact(host)
		})
	}
}

func TestAnAgentThatIsInstalledAgainFreesAGuardedPod(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p, host := r.pod(), r.HostDir("db.sqlite")
	r.Bind(host, p.scratch, "data")
	r.api.do(func() { r.api.daemonSet = "" })
	for range 2 {
		agent := r.fix(ownDaemonSet)
		r.awaitHold(p)
		agent.stop()
	}
	require.Len(t, r.Mounts(p.dir), 3, "the bind, one guard, and its marker")

	agent := r.fix(ownDaemonSet)
	r.awaitHold(p)
	p.container.Stop()
	r.Must(os.Remove(p.watch()))
	r.awaitEvent("Released")

	require.NotContains(t, agent.logged(), "Failed")
	require.Empty(t, r.Mounts(p.dir))
	r.tearDown(p)
	r.RequireIntact(host)
}

func TestAnAgentThatStillHasItsRightsRemovesItsCondition(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ready := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue}
	r.api.do(func() {
		r.api.daemonSet = ""
		r.api.node.Status.Conditions = []corev1.NodeCondition{ready, {Type: cluster.Condition, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}}
	})

	r.fix(ownDaemonSet).stop()

	require.Equal(t, []corev1.NodeCondition{ready}, r.api.conditions())
}

func TestAnUpgradeOrACrashDropsNoHold(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*rig, *running){
		"an upgrade": func(_ *rig, a *running) { a.stop() },
		"a restart with the API server away": func(r *rig, a *running) {
			r.api.do(func() { r.api.refusal = http.StatusServiceUnavailable })
			a.stop()
		},
		"a crash": func(r *rig, a *running) { r.Must(a.Process.Kill()); require.Error(t, a.Wait()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			p, agent := r.pod(bidirectional), r.fix(ownDaemonSet)
			r.awaitHold(p)

			end(r, agent)

			require.FileExists(t, p.hold())
			require.DirExists(t, p.watch())
		})
	}
}

func TestWithoutTheAPIServerARestartedAgentBeginsNothingAndDropsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	held, plain := r.pod(bidirectional), r.pod()
	ignored := r.pod(func(object *corev1.Pod) { object.Annotations = map[string]string{cluster.IgnoreAnnotation: "true"} })
	old := r.fix(ownDaemonSet)
	r.awaitHold(held)
	old.stop()
	r.Bind(r.HostDir("db.sqlite"), ignored.scratch, "data")
	r.Bind(r.HostDir("db.sqlite"), plain.scratch, "data")
	r.api.do(func() { r.api.refusal = http.StatusServiceUnavailable })

	agent := r.fix(ownDaemonSet, "--interval=1s")

	agent.awaitScans(1)
	agent.awaitMetric("unstick_api_server_up 0")
	agent.awaitMetric("unstick_holds 1")
	require.FileExists(t, held.hold())
	require.NoFileExists(t, ignored.hold())

	r.api.do(func() { r.api.refusal = 0 })

	r.awaitHold(plain)
	require.Equal(t, ignored.uid, r.awaitEvent("WouldHold").InvolvedObject.UID)
	require.NoFileExists(t, ignored.hold())
	agent.awaitMetric("unstick_api_server_up 1")
	r.api.do(func() { r.api.refusal = http.StatusServiceUnavailable })
	agent.awaitMetric("unstick_api_server_up 0")
}

func TestOfTwoReleasesOnANodeTheOneThatFixesLeads(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p, pool := r.pod(bidirectional), r.fix(ownDaemonSet)
	r.awaitHold(p)

	uninstalled := r.start(r.command(ownDaemonSet, "--interval=1s"))
	uninstalled.awaitMetric("unstick_standby 1")
	uninstalled.awaitScans(1)
	r.api.do(func() { r.api.daemonSet = "" })
	uninstalled.stop()

	require.FileExists(t, p.hold())
	require.NotContains(t, uninstalled.logged(), "WouldHold")
	require.InDelta(t, 1, pool.metric(`unstick_actions_total{action="hold",result="success"}`), 0, "the hold was never placed again")

	fleet := r.start(r.command(ownDaemonSet))
	fleet.awaitMetric("unstick_standby 1")
	pool.stop()
	fleet.awaitMetric("unstick_standby 0")
	r.awaitEvent("WouldHold")
}

func TestAnUpgradeKeepsTheConditionOfANodeThatIsStillStuck(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := r.pod(func(object *corev1.Pod) { object.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(-time.Hour))) })
	old := r.fix(ownDaemonSet, "--interval=1s", "--stuck-after=1s")
	r.Eventually("the condition", func() bool { return len(r.api.conditions()) == 1 })
	before := r.api.conditions()
	require.Contains(t, before[0].Message, "stuck-terminating in pod shop/pod-"+string(p.uid))

	successor := r.start(r.command(ownDaemonSet, "--interval=1s"))
	successor.awaitMetric("unstick_standby 1")
	old.stop()
	successor.awaitMetric("unstick_standby 0")
	successor.awaitScans(2)

	require.Equal(t, before, r.api.conditions())
}
