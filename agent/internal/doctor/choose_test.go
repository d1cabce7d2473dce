package doctor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

const uid = "3f9c2a71-8d4e-4b06-a5c3-71e0d94b2f68"

func TestNeedsRelease(t *testing.T) {
	safe := reconstruct.Advice{Remedy: codes.Release, Safe: true}
	held, asked := []reconstruct.Hold{{}}, []reconstruct.Hold{{}, {Asked: true}}
	silent := []reconstruct.Obstacle{{Kind: reconstruct.HungMount, Failure: codes.Silent, Persistent: true}}
	stuckHold := reconstruct.Finding{Code: codes.AgentHold, Severity: codes.Stuck, Advice: safe, Pods: []reconstruct.PodRef{{UID: uid}}}
	for name, c := range map[string]struct {
		pod       reconstruct.Pod
		next      reconstruct.Advice
		findings  []reconstruct.Finding
		due, want bool
	}{
		"no problem":                   {},
		"safe advice":                  {next: safe, want: true},
		"advice that needs a person":   {next: reconstruct.Advice{Remedy: codes.Release}},
		"silent, and due":              {pod: reconstruct.Pod{Obstacles: silent}, due: true, want: true},
		"silent, and not due":          {pod: reconstruct.Pod{Obstacles: silent}},
		"silent, due and held":         {pod: reconstruct.Pod{Obstacles: silent, Holds: held}, due: true},
		"another remedy":               {next: reconstruct.Advice{Remedy: codes.ReleaseStaged, Safe: true}},
		"held, and not asked for":      {pod: reconstruct.Pod{Holds: held}, next: safe},
		"held, and asked for":          {pod: reconstruct.Pod{Holds: asked}, want: true},
		"asked for, with a process":    {pod: reconstruct.Pod{Holds: asked, Processes: []reconstruct.Process{{Killed: true}}}, next: safe},
		"held, and the hold is stuck":  {pod: reconstruct.Pod{UID: uid, Holds: held}, findings: []reconstruct.Finding{stuckHold}, want: true},
		"held, and another's is stuck": {pod: reconstruct.Pod{UID: "other", Holds: held}, findings: []reconstruct.Finding{stuckHold}},
	} {
		require.Equal(t, c.want, needsRelease(c.pod, c.due, c.next, c.findings), name)
	}
}

func TestALateTeardownIsToldOnce(t *testing.T) {
	var events []cluster.Event
	d := New(Config{Event: func(e cluster.Event) { events = append(events, e) }})
	node := &reconstruct.Node{Pods: []reconstruct.Pod{{UID: uid, Volumes: []reconstruct.Volume{{Name: "db", Driver: "disk.example.com"}}}}}
	d.roll.update(node, cluster.Pods{uid: {Name: "db-0", DeletedAt: time.Now()}}, time.Now())
	d.warnOfDelays(node)
	require.Empty(t, events)

	d.idle[uid].since = time.Now().Add(-late)
	d.warnOfDelays(node)
	d.warnOfDelays(node)

	require.Len(t, events, 1)
	require.Equal(t, "db-0", events[0].Name)
	require.Contains(t, events[0].Message, "still has volume db of disk.example.com")
}
