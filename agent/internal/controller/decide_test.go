package controller

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

const uid = "3f9c2a71-8d4e-4b06-a5c3-71e0d94b2f68"

var deleted = cluster.Pod{UID: uid, Listed: true, ListedPod: reconstruct.ListedPod{Namespace: "shop", Name: "db-0", DeletedAt: time.Now()}}

func TestNextHoldStep(t *testing.T) {
	const no = "refused"
	for name, c := range map[string]struct {
		facts volumeFacts
		want  holdStep
	}{
		"not at risk":                       {volumeFacts{exists: true}, leaveHold},
		"declared":                          {volumeFacts{exists: true, declared: true}, placeHold},
		"declared, and not made yet":        {volumeFacts{declared: true}, leaveHold},
		"declared, and being torn down":     {volumeFacts{exists: true, declared: true, over: true}, leaveHold},
		"declared, and being dropped":       {volumeFacts{exists: true, declared: true, dropping: true}, leaveHold},
		"mounted, and being dropped":        {volumeFacts{exists: true, mounted: true, dropping: true}, placeHold},
		"mounted, and being torn down":      {volumeFacts{exists: true, mounted: true, over: true}, placeHold},
		"mounted, and refused":              {volumeFacts{exists: true, mounted: true, refusal: no}, withholdHold},
		"mounted, and nothing is known":     {volumeFacts{exists: true, mounted: true, refusal: notYet}, leaveHold},
		"held":                              {volumeFacts{exists: true, held: true}, leaveHold},
		"held, and nothing is known":        {volumeFacts{exists: true, held: true, refusal: notYet}, leaveHold},
		"held, and refused":                 {volumeFacts{exists: true, held: true, refusal: no}, dropHold},
		"held with a mount, and refused":    {volumeFacts{exists: true, held: true, mounted: true, refusal: no}, leaveHold},
		"held, and the volume has gone":     {volumeFacts{held: true}, dropHold},
		"asked for":                         {volumeFacts{exists: true, held: true, asked: true, refusal: notYet}, dropHold},
		"asked for, with a mount":           {volumeFacts{exists: true, held: true, asked: true, mounted: true}, leaveHold},
		"asked for, and the pod runs again": {volumeFacts{exists: true, held: true, asked: true, mounted: true, revived: true}, placeHold},
	} {
		require.Equal(t, c.want, nextHoldStep(c.facts), name)
	}
}

func TestNextAction(t *testing.T) {
	type pod = reconstruct.Pod
	advice := func(remedy codes.Remedy, safe bool) reconstruct.Diagnosis {
		return reconstruct.Diagnosis{Next: map[types.UID]reconstruct.Advice{uid: {Remedy: remedy, Safe: safe}}}
	}
	stuckHoldOf := func(owner types.UID) reconstruct.Diagnosis {
		return reconstruct.Diagnosis{Findings: []reconstruct.Finding{
			{Code: codes.AgentHold, Severity: codes.Stuck, Advice: reconstruct.Advice{Safe: true}, Pods: []reconstruct.PodRef{{UID: owner}}},
		}}
	}
	var (
		safe, gone  = advice(codes.Release, true), cluster.Pod{GoneAt: time.Now()}
		held, asked = []reconstruct.Hold{{}}, []reconstruct.Hold{{}, {Asked: true}}
		silent      = []reconstruct.Obstacle{{Kind: reconstruct.HungMount, Failure: codes.Silent, Persistent: true}}
		killed      = []reconstruct.Process{{Killed: true}}
	)
	for name, c := range map[string]struct {
		facts podFacts
		want  *Action
	}{
		"no problem":                   {podFacts{listed: deleted}, nil},
		"safe advice":                  {podFacts{listed: deleted, diagnosis: safe}, release},
		"advice that needs a person":   {podFacts{listed: deleted, diagnosis: advice(codes.Release, false)}, nil},
		"another remedy":               {podFacts{listed: deleted, diagnosis: advice(codes.ReleaseStaged, true)}, nil},
		"silent, and due":              {podFacts{listed: deleted, found: pod{Obstacles: silent}}, release},
		"silent, and not due":          {podFacts{found: pod{Obstacles: silent}}, nil},
		"silent, due and held":         {podFacts{listed: deleted, found: pod{Obstacles: silent, Holds: held}}, nil},
		"held, and not asked for":      {podFacts{listed: deleted, found: pod{Holds: held}, diagnosis: safe}, nil},
		"held, and asked for":          {podFacts{found: pod{Holds: asked}}, release},
		"asked for, with a process":    {podFacts{found: pod{Holds: asked, Processes: killed}, diagnosis: safe}, nil},
		"held, and the hold is stuck":  {podFacts{listed: deleted, found: pod{Holds: held}, diagnosis: stuckHoldOf(uid)}, release},
		"held, and another's is stuck": {podFacts{listed: deleted, found: pod{Holds: held}, diagnosis: stuckHoldOf("other")}, nil},
		"lately gone":                  {podFacts{listed: gone, mayPrune: true}, nil},
		"an orphan":                    {podFacts{listed: gone, orphan: true, mayPrune: true, diagnosis: safe}, prune},
		"an orphan with a process":     {podFacts{listed: gone, orphan: true, mayPrune: true, found: pod{Processes: killed}}, nil},
		"an orphan that is asked for":  {podFacts{listed: gone, orphan: true, mayPrune: true, found: pod{Holds: asked}}, release},
		"an orphan, with prune off":    {podFacts{listed: gone, orphan: true, diagnosis: safe}, release},
		"an orphan's volume given up":  {podFacts{listed: gone, orphan: true, mayPrune: true, found: pod{Obstacles: silent}, givenUp: []string{""}}, release},
	} {
		c.facts.found.UID = uid
		require.Equal(t, c.want, nextAction(c.facts), name)
	}
}

func TestAGracePeriodEndsOnlyForAMountThatWasBrokenAtEveryLook(t *testing.T) {
	type look = []reconstruct.Obstacle
	var (
		dead      = look{{Kind: reconstruct.DeadMount, Persistent: true, Failure: codes.Dead}}
		silent    = look{{Kind: reconstruct.HungMount, Persistent: true, Failure: codes.Silent}}
		failing   = look{{Kind: reconstruct.DeadMount, Persistent: true, Failure: codes.Failing}}
		stacked   = look{{Kind: reconstruct.StackedMount, Persistent: true}}
		covered   = look{{Kind: reconstruct.HiddenMount, Persistent: true, Path: "covered"}}
		unreached = look{{Kind: reconstruct.HiddenMount, Persistent: true}}
	)
	outOfReach := func(path string) bool { return path != "covered" }
	// The looks are a minute apart, and the period is two.
	for name, c := range map[string]struct {
		looks   []look
		expired bool
	}{
		"dead":                   {[]look{dead, dead, dead}, true},
		"silent, then dead":      {[]look{silent, silent, dead}, true},
		"not for long enough":    {[]look{dead, dead}, false},
		"it answered once":       {[]look{silent, silent, nil, silent, silent}, false},
		"it gave an error once":  {[]look{silent, failing, silent}, false},
		"failing":                {[]look{failing, failing, failing}, false},
		"stacked":                {[]look{stacked, stacked, stacked}, false},
		"hidden beneath another": {[]look{covered, covered, covered}, false},
		"out of reach":           {[]look{unreached, unreached, unreached}, true},
	} {
		var g grace
		f, now := podFacts{listed: deleted}, time.Now()
		for _, f.found.Obstacles = range c.looks {
			now = now.Add(time.Minute)
			g = g.after(f, now, outOfReach)
		}
		limit := now.Add(-2 * time.Minute)
		require.Equal(t, c.expired, len(g.expired(limit)) > 0, name)
		require.Empty(t, g.after(podFacts{found: f.found}, now, outOfReach).expired(limit), "%s, and its teardown is not due", name)
	}
}

func TestNextCondition(t *testing.T) {
	now := time.Now()
	condition := func(message string, beat, transition time.Duration) *corev1.NodeCondition {
		c := &corev1.NodeCondition{
			Type: cluster.Condition, Status: corev1.ConditionTrue, Reason: "TeardownStuck", Message: message,
			LastHeartbeatTime: metav1.NewTime(now.Add(-beat)), LastTransitionTime: metav1.NewTime(now.Add(-transition)),
		}
		if message == "" {
			c.Status, c.Reason, c.Message = corev1.ConditionFalse, "NothingStuck", "no volume is stuck"
		}
		return c
	}
	const young, old = 3 * time.Minute, 4 * time.Minute
	for name, c := range map[string]struct {
		old   *corev1.NodeCondition
		cause *string
		want  *corev1.NodeCondition
	}{
		"healthy":                        {nil, new(""), nil},
		"not known":                      {nil, nil, nil},
		"newly stuck":                    {nil, new("a"), condition("a", 0, 0)},
		"stuck again":                    {condition("", young, young), new("a"), condition("a", 0, 0)},
		"still stuck":                    {condition("a", young, time.Hour), new("a"), condition("a", young, time.Hour)},
		"a heartbeat":                    {condition("a", old, time.Hour), new("a"), condition("a", 0, time.Hour)},
		"a heartbeat after a restart":    {condition("a", old, time.Hour), nil, condition("a", 0, time.Hour)},
		"another cause":                  {condition("a", young, time.Hour), new("b"), condition("b", 0, time.Hour)},
		"recovered":                      {condition("a", young, time.Hour), new(""), condition("", 0, 0)},
		"lately recovered":               {condition("", young, young), new(""), condition("", young, young)},
		"healthy for a heartbeat's time": {condition("", old, old), new(""), nil},
	} {
		next := nextCondition(c.old, c.cause, now)
		require.Equal(t, c.want, next, name)
		require.Equal(t, assert.ObjectsAreEqual(c.old, c.want), next == c.old, "%s: whether there is nothing to write", name)
	}
}
