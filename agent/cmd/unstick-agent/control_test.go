package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/reconstruct"
)

func TestObserveChangesNothingAndSaysWhatFixWouldDo(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p, orphan := r.pod(deleted), r.unlistedPod()
	r.Bind(r.HostDir("db.sqlite"), p.scratch, "data")
	p.container.Stop()
	r.Backdate(orphan.dir, time.Hour)

	agent := r.start(r.command("--interval=1s", "--min-age=1s"))

	const enable = ". To let it, set the chart's mode to fix"
	require.Equal(t, "the agent would hold volume scratch, so that the kubelet deletes nothing through a mount in it"+enable, r.awaitEvent("WouldHold").Message)
	require.Equal(t, "the agent would unmount volumes/kubernetes.io~empty-dir/scratch/data (exposed data)"+enable, r.awaitEvent("WouldRelease").Message)
	require.Contains(t, r.awaitEvent("WouldPrune").Message, string(orphan.uid))
	exposed := r.awaitEvent("ExposedData").Message
	require.Contains(t, exposed, "is deleting the files behind that mount now. The agent prevents that with a hold, if you set the chart's mode to fix")
	require.True(t, strings.HasSuffix(exposed, "kubectl exec -it -n kube-system unstick-agent-x7 -- unstick release "+string(p.uid)), exposed)
	for _, action := range []string{"hold", "release", "prune"} {
		agent.awaitMetric(`unstick_withheld_actions_total{action="` + action + `"} 1`)
	}
	r.RequireMounted(1, p.scratch, "data")
	r.RequireIntact(orphan.scratch)
	require.NoDirExists(t, p.dir+"/volume-subpaths")
}

func TestEachActionHasItsSwitch(t *testing.T) {
	t.Parallel()
	for flag, c := range map[string]struct {
		withheld                            string
		held, ephemeral, persistent, pruned bool
	}{
		"--hold=false":                         {"WouldHold", false, true, true, true},
		"--release=false":                      {"WouldRelease", true, false, true, true},
		"--release-persistent=false":           {"WouldRelease", true, true, false, true},
		"--exclude-drivers=s3.csi.example.com": {"WouldRelease", true, true, false, true},
		"--prune=false":                        {"WouldPrune", true, true, true, false},
	} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			running, ended, orphan := r.pod(bidirectional), r.pod(deleted), r.unlistedPod()
			ended.container.Stop()
			subPath := r.DeadFUSE(ended.dir, "volume-subpaths/scratch/main/0").Path
			volume := r.DeadFUSE(r.Driver("s3.csi.example.com").Register().Target(ended.dir, "bucket")).Path
			r.Backdate(orphan.dir, time.Hour)
			done := func() [4]bool {
				return [4]bool{r.Exists(running.hold()), len(r.Mounts(subPath)) == 0, len(r.Mounts(volume)) == 0, !r.Exists(orphan.dir)}
			}
			want := [4]bool{c.held, c.ephemeral, c.persistent, c.pruned}

			agent := r.fix("--interval=1s", "--min-age=1s", "--driver-grace=1s", flag)

			r.awaitEvent(c.withheld)
			r.Eventually("the other actions", func() bool { return done() == want })
			agent.awaitScans(1)
			require.Equal(t, want, done())
			require.NotContains(t, agent.logged(), "Failed")
		})
	}
}

func TestFixFollowsANodesLabelAndLeavesOutANamespace(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p, excluded := r.pod(bidirectional), r.pod(bidirectional, func(object *corev1.Pod) { object.Namespace = "bank" })
	label := func(pool string) { r.api.do(func() { r.api.node.Labels = map[string]string{"pool": pool} }) }
	agent := r.fix("--interval=1s", "--fix-nodes=pool=canary", "--exclude-namespaces=bank")
	require.Contains(t, r.awaitEvent("WouldHold").Message, "labels that match pool=canary")
	require.NoFileExists(t, p.hold())

	label("canary")
	agent.awaitMetric(fmt.Sprintf(`unstick_held_volume{pod_name="pod-%s",pod_namespace="shop",pod_uid="%[1]s",volume="scratch"} 1`, p.uid))
	agent.awaitScans(1)
	require.FileExists(t, p.hold())
	require.NoFileExists(t, excluded.hold())

	label("main")
	agent.awaitMetric("unstick_holds 0")
	require.NoFileExists(t, p.hold())
	require.NotContains(t, agent.get("/metrics"), "unstick_held_volume{")
}

func TestASilencedFindingIsOnlyANote(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	accepted, other := r.pod(func(object *corev1.Pod) { object.Namespace = "ci" }), r.pod()
	r.Bind(r.HostDir("cache"), accepted.scratch, "data")
	r.Bind(r.HostDir("db.sqlite"), other.scratch, "data")

	agent := r.start(r.command("--silence=exposed-data:ci"))

	agent.awaitMetric(`unstick_findings{code="exposed-data",driver="",severity="data-at-risk"} 1`)
	agent.awaitMetric(`unstick_findings{code="exposed-data",driver="",severity="note"} 1`)
	require.Equal(t, other.uid, r.awaitEvent("ExposedData").InvolvedObject.UID)
	require.Equal(t, 1, strings.Count(agent.logged(), `"ExposedData"`))
}

func TestAnEventThatItsNamespaceRefusesGoesOnTheNode(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.api.do(func() { r.api.terminating = "shop" })
	p := r.pod(bidirectional)

	r.fix()

	event := r.awaitEvent("VolumeHeld")
	require.Equal(t, "Node", event.InvolvedObject.Kind)
	require.Contains(t, event.Message, "pod shop/pod-"+string(p.uid)+": volume scratch is held")
}

func TestOneReasonDoesNotCrowdOutAnother(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	client, err := cluster.New(r.api.URL, r.credentials, nodeName, nil)
	r.Must(err)
	events, pod := client.Events(t.Context()), cluster.Pod{UID: "a", ListedPod: reconstruct.ListedPod{Namespace: "shop", Name: "db-0"}}

	for range 30 {
		events.Send(pod, corev1.EventTypeWarning, "ReleaseFailed", "again")
	}
	events.Send(pod, corev1.EventTypeWarning, "ExposedData", "once")

	r.awaitEvent("ExposedData")
}
