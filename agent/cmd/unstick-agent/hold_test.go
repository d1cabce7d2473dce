package main

import (
	"errors"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/unstick/unstick/agent/internal/cluster"
)

func TestAHostsFilesOutliveAStockTeardown(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*rig, *pod){
		"deleted":       func(r *rig, p *pod) { r.api.put(p.uid, deleted) },
		"force-deleted": func(r *rig, p *pod) { r.api.remove(p.uid) },
		// As with a static pod, or one that completes.
		"on the kubelet's word alone": func(*rig, *pod) {},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.fix()
			p, host := r.pod(bidirectional), r.HostDir("db.sqlite")
			r.awaitHold(p)
			r.Bind(host, p.scratch, "data")

			end(r, p)
			p.container.Stop()
			r.tearDown(p)

			r.RequireIntact(host)
			event := r.awaitEvent("Released")
			require.Equal(t, p.uid, event.InvolvedObject.UID)
			require.Equal(t, "pod-"+string(p.uid), event.InvolvedObject.Name)
			require.Equal(t, "unmount volumes/kubernetes.io~empty-dir/scratch/data (foreign mount); let go of scratch. "+
				"To see what is left, run: kubectl exec -it -n kube-system unstick-agent-x7 -- unstick scan", event.Message)
		})
	}
}

func TestOnlyWhatIsAtRiskIsHeld(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	plain, mounted := r.pod(), r.pod()
	r.Tmpfs(r.PodVolume(plain.dir, "secret", "key"))
	agent := r.fix()

	r.Bind(r.HostDir("db.sqlite"), mounted.scratch, "data")

	r.awaitHold(mounted)
	agent.awaitMetric("unstick_holds 1")
	require.NoDirExists(t, plain.dir+"/volume-subpaths")
	text, err := os.ReadFile(mounted.hold())
	require.NoError(t, err)
	require.Contains(t, string(text), "unstick release "+string(mounted.uid))
}

func TestAVolumeIsHeldWhenItsDirectoryAppears(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := r.pod(bidirectional)
	r.Must(os.RemoveAll(p.scratch))
	r.fix("--interval=1s").awaitScans(1)
	require.NoFileExists(t, p.hold())

	r.Mkdir(p.scratch)

	r.awaitHold(p)
}

func TestAMountStaysUntilTheKubeletAsksAndThePodHasNoProcesses(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	agent := r.fix("--interval=1s")
	unasked, running := r.pod(bidirectional), r.pod(bidirectional)
	for _, p := range []*pod{unasked, running} {
		r.awaitHold(p)
		r.Bind(r.HostDir("db.sqlite"), p.scratch, "data")
		r.api.put(p.uid, deleted)
	}

	unasked.container.Stop()
	require.Error(t, running.tryTeardown())
	agent.awaitScans(3)

	for _, p := range []*pod{unasked, running} {
		require.FileExists(t, p.hold())
		r.RequireMounted(1, p.scratch, "data")
	}
}

// The kubelet kills what is left in a pod's cgroup only after its volumes have gone.
func TestAProcessThatIsLeftOverKeepsNoBareVolume(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p, agent := r.pod(bidirectional, deleted), r.fix("--interval=1s")
	r.awaitHold(p)

	r.Must(os.Remove(p.watch()))
	agent.awaitMetric("unstick_holds 0")
	agent.awaitScans(2)

	require.NoError(t, p.tryTeardown())
}

func TestEachPodOfADrainIsReleasedOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	agent := r.fix("--interval=1s", "--probe-timeout=1s")
	var pods []*pod
	for range 10 {
		p := r.pod(deleted)
		r.Bind(r.HostDir("db.sqlite"), p.scratch, "data")
		r.awaitHold(p)
		pods = append(pods, p)
	}

	for _, p := range pods {
		r.HungFUSE(p.scratch, "bucket")
		p.container.Stop()
		require.Error(t, p.tryTeardown())
	}
	for _, p := range pods {
		r.Eventually("the hold to go", func() bool { return !r.Exists(p.hold()) })
	}
	agent.awaitScans(3)

	require.Contains(t, agent.get("/metrics"), `unstick_actions_total{action="release",result="success"} 10`+"\n")
}

func TestAPodThatIsHeldIsFinishedAfterItsNodeOptsOut(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p, host := r.pod(), r.HostDir("db.sqlite")
	r.Bind(host, p.scratch, "data")
	agent := r.fix()
	r.awaitHold(p)
	agent.stop()
	r.api.do(func() { r.api.node.Annotations = map[string]string{cluster.IgnoreAnnotation: "true"} })
	r.fix()

	p.container.Stop()
	r.tearDown(p)

	r.RequireIntact(host)
}

func TestAStaticPodThatReturnsIsHeldAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fix()
	p := r.unlistedPod()
	r.api.put("mirror", func(mirror *corev1.Pod) {
		bidirectional(mirror)
		mirror.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: string(p.uid)}
	})
	for range 3 {
		r.Mkdir(p.scratch)
		r.awaitHold(p)
		r.tearDown(p)
	}
}

func TestAHoldDoesNotOutliveItsVolume(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stale := r.unlistedPod()
	r.Write("", stale.hold())
	r.Mkdir(stale.watch())
	r.Must(os.RemoveAll(stale.scratch))

	r.fix()

	r.Eventually("the hold to go", func() bool { return !r.Exists(stale.hold()) })
}

func TestAnAgentThatStopsKeepsOnlyTheHoldsThatGuardAMount(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	bare, mounted, host := r.pod(bidirectional), r.pod(bidirectional), r.HostDir("db.sqlite")
	agent := r.fix()
	r.awaitHold(bare)
	r.awaitHold(mounted)
	r.Bind(host, mounted.scratch, "data")

	agent.stop()

	require.NoError(t, bare.tryTeardown())
	mounted.container.Stop()
	require.Error(t, mounted.tryTeardown())
	r.RequireIntact(host)

	t.Log("its successor finishes the pod, also without an API server")
	r.api.do(func() { r.api.refusal = http.StatusServiceUnavailable })
	r.fix()
	r.tearDown(mounted)
	r.RequireIntact(host)
}

func TestAHoldThatAnotherAgentDropsIsPlacedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p, old := r.pod(bidirectional), r.fix()
	r.fix().awaitMetric("unstick_holds 1")

	old.stop()

	r.awaitHold(p)
}

// An older agent takes no lock, and drops its holds when it stops: first the file, and then the watch.
func TestAHoldIsPlacedAgainHoweverSlowlyAnotherAgentDropsIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	slow, crashed := r.pod(bidirectional), r.pod(bidirectional)
	agent := r.fix()
	agent.awaitMetric("unstick_holds 2")

	r.Must(errors.Join(os.Remove(slow.hold()), os.Remove(crashed.hold())))
	time.Sleep(200 * time.Millisecond)
	r.Must(os.Remove(slow.watch()))

	r.awaitHold(slow)
	r.awaitHold(crashed)
	require.NotContains(t, agent.logged(), "Dropped")
}

func TestWhoOptsOutIsOnlyObserved(t *testing.T) {
	t.Parallel()
	ignore := map[string]string{cluster.IgnoreAnnotation: "true"}
	for name, prepare := range map[string]func(*rig, *pod) (mode string){
		"mode": func(*rig, *pod) string { return modeObserve },
		"node": func(r *rig, _ *pod) string { r.api.do(func() { r.api.node.Annotations = ignore }); return modeFix },
		"pod": func(r *rig, p *pod) string {
			r.api.put(p.uid, func(object *corev1.Pod) { object.Annotations = ignore })
			return modeFix
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			p := r.pod(bidirectional, deleted)
			r.DeadFUSE(p.scratch, "bucket")
			p.container.Stop()

			r.start(r.command("--mode", prepare(r, p)))

			require.Contains(t, r.awaitEvent("DeadMount").Message, "Remedy release")
			r.RequireMounted(1, p.scratch, "bucket")
			require.NoFileExists(t, p.hold())
		})
	}
}
