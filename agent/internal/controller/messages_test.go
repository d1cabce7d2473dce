package controller

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

func TestALateTeardownIsExplained(t *testing.T) {
	c := &Controller{Config: Config{Namespace: "kube-system", Pod: "agent-x7"}}
	const command = "run: kubectl exec -it -n kube-system agent-x7 -- unstick "
	asked := []reconstruct.Hold{{Volume: "scratch", Asked: true}}
	for name, one := range map[string]struct {
		found      reconstruct.Pod
		says, ends string
	}{
		"a driver": {reconstruct.Pod{}, "still has volume db of disk.example.com", command + "scan " + uid},
		"a bind": {
			reconstruct.Pod{Obstacles: []reconstruct.Obstacle{{Path: "data", DataAtRisk: true}}},
			"is deleting the files behind that mount now. The agent prevents that with a hold, if you set the chart's mode to fix", command + "release " + uid,
		},
		"a hold":    {reconstruct.Pod{Holds: asked}, "waits for the agent's hold on volume scratch", command + "release " + uid},
		"a process": {reconstruct.Pod{Holds: asked, Processes: []reconstruct.Process{{PID: 7, Name: "sh"}}}, "while the pod has processes", "end them: pid 7 (sh)"},
	} {
		one.found.Volumes = []reconstruct.Volume{{Name: "db", Driver: "disk.example.com"}}
		f := podFacts{listed: deleted, found: one.found}
		require.True(t, f.late(), name)
		require.Contains(t, c.explainDelay(f), one.says)
		require.Regexp(t, regexp.QuoteMeta(one.ends)+"$", c.explainDelay(f))
	}
}

func TestAHoldIsOnlyPromisedWhereItWouldStopADeletion(t *testing.T) {
	const volumes = "/pods/" + uid + "/volumes/kubernetes.io~"
	f := podFacts{listed: deleted, found: reconstruct.Pod{Obstacles: []reconstruct.Obstacle{{Path: volumes + "empty-dir/a/hung", Failure: codes.Silent}}}}
	for path, want := range map[string]bool{"empty-dir/a/bind": true, "empty-dir/a/hung": false, "secret/b/..2026_01_01/bind": false} {
		text := new(Controller).explainFinding(reconstruct.Finding{Code: codes.ExposedData, Path: volumes + path}, f, "")
		require.Equal(t, want, strings.Contains(text, "prevents that with a hold"), text)
	}
}

func fixingController() *Controller {
	c := &Controller{Config: Config{Policy: allowingAll(), DriverGrace: 2 * time.Minute}}
	c.node.Store(&corev1.Node{})
	return c
}

func TestNobodyIsToldToTakeAVolumeThatTheAgentLeavesToItsDriver(t *testing.T) {
	c, f := fixingController(), podFacts{listed: deleted}
	dead := reconstruct.Finding{Persistent: true, Failure: codes.Dead, Advice: reconstruct.Advice{Remedy: codes.Release, Pods: []types.UID{uid}}}

	require.Regexp(t, "to its driver for at least 2m0s.*unstick scan "+uid+"$", c.explainFinding(dead, f, ""))
	c.Enabled[releasePersistent] = new(false)
	require.Regexp(t, "unstick release "+uid+"$", c.explainFinding(dead, f, ""))
}

func TestACommandWithinAnEventIsSetOffFromItsSentence(t *testing.T) {
	f := podFacts{listed: deleted}
	f.listed.Ignored = true

	require.Contains(t, fixingController().explainExposure(f), `run "kubectl annotate pod -n shop db-0 unstick/ignore-"`)
}

func TestATeardownIsOnlyLateFromWhenThePodHasNoProcesses(t *testing.T) {
	var state podState
	idle := podFacts{listed: deleted, found: reconstruct.Pod{Volumes: []reconstruct.Volume{{}}}}
	stopping, now := idle, time.Now()
	stopping.found.Processes = []reconstruct.Process{{}}

	require.False(t, state.isOverdue(stopping, now.Add(-time.Hour)))
	require.False(t, state.isOverdue(idle, now))
	require.True(t, state.isOverdue(idle, now.Add(lateAfter)))
}

func TestAnEventThatIsNotForEveryLookIsToldOnceInHalfAnHour(t *testing.T) {
	state := podState{told: map[string]time.Time{}}
	require.True(t, state.isNews(reasonLate))
	require.False(t, state.isNews(reasonLate))
	state.told[reasonLate] = time.Now().Add(-repeatAfter)
	require.True(t, state.isNews(reasonLate))
}

func TestASharedFindingNamesEachPodsOwnVolumeOrNone(t *testing.T) {
	pod := reconstruct.Pod{Volumes: []reconstruct.Volume{{Name: "a", Path: "/a", SubPaths: []string{"/sub"}}, {Name: "b", Path: "/b"}}}
	shared := reconstruct.Finding{Path: "/other", Failure: codes.Dead, Pods: make([]reconstruct.PodRef, 2)}
	var want string
	for want, pod.Obstacles = range map[string][]reconstruct.Obstacle{
		"a": {{Path: "/a", Failure: codes.Dead}, {Path: "/sub", Failure: codes.Dead}, {Path: "/b", Failure: codes.Silent}},
		"":  {{Path: "/a", Failure: codes.Dead}, {Path: "/b", Failure: codes.Dead}},
	} {
		require.Equal(t, want, volumeOf(pod, shared).Name)
	}
}

func TestALoopThatOutlivesABrokenBlockVolumeIsToldOnce(t *testing.T) {
	with := func(state reconstruct.State, loops ...string) *reconstruct.Node {
		volume := reconstruct.Volume{Name: "db", Path: "/link", Block: true, State: state}
		return &reconstruct.Node{Loops: loops, Pods: []reconstruct.Pod{{UID: uid, Volumes: []reconstruct.Volume{volume}}}}
	}
	const device = "/dev/loop8"
	broken, left := with(reconstruct.Uncertain, device), &reconstruct.Node{Loops: []string{device}}
	for name, c := range map[string]struct {
		scans []*reconstruct.Node
		want  []string
	}{
		"the loop stays":        {[]*reconstruct.Node{with(reconstruct.Mounted), broken, broken, left, left}, []string{device, "db-0", "db"}},
		"the pod still runs":    {[]*reconstruct.Node{broken, broken}, nil},
		"the loop goes too":     {[]*reconstruct.Node{broken, {}}, nil},
		"the loop is older":     {[]*reconstruct.Node{left, broken, left}, nil},
		"the volume is healthy": {[]*reconstruct.Node{with(reconstruct.Mounted, device), left}, nil},
	} {
		var s suspects
		var told []string
		for _, node := range c.scans {
			s = s.after(node, func(types.UID) cluster.Pod { return deleted }, func(device string, one suspect) {
				told = append(told, device, one.pod.Name, one.volume.Name)
			})
		}
		require.Equal(t, c.want, told, name)
	}
}
