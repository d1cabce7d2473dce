package controller

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/agent/internal/cluster"
	"github.com/unstick/unstick/internal/kubelet/podprocs"
	"github.com/unstick/unstick/internal/node/diagnose"
	"github.com/unstick/unstick/internal/sys/loop"
	"github.com/unstick/unstick/reconstruct"
	"github.com/unstick/unstick/reconstruct/codes"
)

const (
	// One scan can catch the instant between two steps of the kubelet's, so a problem counts once a later one shows it too.
	confirmAfter = 3 * time.Second
	// The API server keeps an Event for an hour.
	repeatAfter = 30 * time.Minute
)

// scanner scans the whole node, and says what it finds.
type scanner struct {
	*Controller
	woken chan struct{}
	// stuck is the cause for nextCondition.
	stuck    atomic.Pointer[string]
	problems map[problemKey]*problem
	suspects suspects
}

type problemKey struct {
	code         codes.Finding
	path, driver string
}

type problem struct {
	severity codes.Severity
	// since is when it was first seen, and severeSince when it got that severity.
	since, severeSince time.Time
	// told is when each pod, and under "" the node, last had an Event about it.
	told map[types.UID]time.Time
}

func newScanner(c *Controller) *scanner {
	return &scanner{Controller: c, woken: make(chan struct{}, 1)}
}

func (s *scanner) wake() { signal(s.woken) }

func (s *scanner) run(ctx context.Context) {
	for ctx.Err() == nil {
		pause := s.Interval
		if unsure := s.scan(ctx); unsure {
			pause = min(pause, confirmAfter)
		}
		debug.FreeOSMemory() // a scan's garbage would otherwise stay resident until the next
		select {
		case <-ctx.Done():
		case <-s.woken:
		case <-time.After(pause):
		}
	}
}

// scan reports whether another has to follow soon.
func (s *scanner) scan(ctx context.Context) (unsure bool) {
	began := time.Now()
	node, err := reconstruct.Scan(ctx, s.Root, reconstruct.WithProbeTimeout(s.ProbeTimeout))
	if ctx.Err() != nil {
		return false
	}
	if s.metrics.Scanned(time.Since(began), err); err != nil {
		slog.Error("Cannot scan the node", "err", err)
		return true
	}
	changed, list, lost := s.pods.changedSince(began), s.list(ctx, node), s.loops.lost()
	found := map[types.UID]bool{}
	for _, pod := range node.Pods {
		found[pod.UID] = true
		f := podFacts{listed: s.listed.Get(pod.UID), found: pod}
		s.holds.scanned(f)
		s.pods.scanned(f)
	}
	for uid := range lost {
		found[uid] = true
		s.pods.queue.Add(uid)
	}
	s.listed.Forget(began, found)
	s.suspects = s.suspects.after(node, s.listed.Get, func(device string, one suspect) {
		known := slices.ContainsFunc(lost[one.pod.UID], func(a loop.Attachment) bool { return a.Path() == device })
		if s.lock.leads() && (!known || s.refusalFor(release, subject{pod: one.pod}) != "") && !s.silences(codes.UntiedLoop, one.pod.Namespace) {
			s.warn(one.pod, reasonOf(codes.UntiedLoop), nameVolume(one.volume.Name, one.volume.Driver)+" is gone, but "+device+
				" has lost its file's path, may be this volume's, and is still attached: "+diagnose.DetachByHand)
		}
	})
	return s.report(node, list, changed)
}

// list returns the list for a diagnosis, or nil if the API server has never answered.
func (s *scanner) list(ctx context.Context, node *reconstruct.Node) *reconstruct.PodList {
	if !s.listed.HasSynced() {
		return nil
	}
	// The informer may only be late with a pod. But a pod is in the API before the kubelet makes its directory, so a list
	// from after the scan tells.
	fresh := sync.OnceValues(func() ([]types.UID, error) { return s.client.ListPods(ctx) })
	var pods []cluster.Pod
	for _, found := range node.Pods {
		pod, ordinary := s.listed.Get(found.UID), podprocs.IsAPIUID(string(found.UID))
		if !pod.Listed && pod.GoneAt.IsZero() && ordinary {
			if uids, err := fresh(); err == nil && !slices.Contains(uids, pod.UID) { // after an error the next scan asks again
				s.listed.MarkGone(pod.UID)
				pod = s.listed.Get(pod.UID)
			}
		}
		// Until a diagnosis would call it an orphan, a pod that is gone counts as deleted.
		if pod.Listed || ordinary && (pod.GoneAt.IsZero() || time.Since(pod.GoneAt) < diagnose.MinAge) {
			pods = append(pods, pod)
		}
	}
	return listOf(pods...)
}

// report turns findings into Events, metrics and the node's condition. It reports whether one awaits its confirmation.
// An agent on standby says nothing, but follows the problems, so that the condition stays as it is when it takes over.
func (s *scanner) report(node *reconstruct.Node, list *reconstruct.PodList, changed map[types.UID]bool) (unsure bool) {
	now, problems, leads := time.Now(), map[problemKey]*problem{}, s.lock.leads()
	var counted []reconstruct.Finding
	var lasting []string
	undecided := list == nil
	for _, f := range node.Diagnose(list).Findings {
		if len(f.Pods) == 0 {
			f.Pods = []reconstruct.PodRef{{}}
		}
		refs := slices.DeleteFunc(slices.Clone(f.Pods), func(ref reconstruct.PodRef) bool { return s.silences(f.Code, s.listed.Get(ref.UID).Namespace) })
		if f.Severity == codes.Note || len(refs) == 0 {
			f.Severity = codes.Note
			counted = append(counted, f)
			continue
		}
		key := problemKey{f.Code, f.Path, f.Driver}
		p := cmp.Or(s.problems[key], &problem{since: now})
		if problems[key] = p; p.severity != f.Severity {
			p.severity, p.severeSince, p.told = f.Severity, now, map[types.UID]time.Time{}
		}
		confirmed := now.Sub(p.since) >= confirmAfter
		if f.Severity == codes.Stuck && confirmed && now.Sub(p.severeSince) >= s.StuckAfter {
			lasting = append(lasting, nameProblem(f, s.listed.Get(refs[0].UID)))
		} else if f.Severity == codes.Stuck {
			undecided = true
		}
		if unsure = unsure || !confirmed; !confirmed {
			continue
		}
		for _, ref := range refs {
			facts := podFacts{listed: s.listed.Get(ref.UID), found: podIn(node, ref.UID)}
			volume := volumeOf(facts.found, f)
			f.Driver = cmp.Or(f.Driver, volume.Driver)
			tooEarly := now.Sub(p.since) < lateAfter && facts.mayHaveDiedWithPod(f)
			if !tooEarly && now.Sub(p.told[ref.UID]) >= repeatAfter && !changed[ref.UID] && leads {
				p.told[ref.UID] = now
				s.warn(facts.listed, reasonOf(f.Code), s.explainFinding(f, facts, volume.Name))
			}
		}
		counted = append(counted, f)
	}
	if s.problems = problems; !leads {
		counted = nil
	}
	s.metrics.Found(counted)
	switch {
	case len(lasting) > 1:
		s.stuck.Store(new(fmt.Sprintf("%s, and %d more. %s", slices.Min(lasting), len(lasting)-1, s.advise("For more", "scan", ""))))
	case len(lasting) == 1:
		s.stuck.Store(new(lasting[0] + ". " + s.advise("For more", "scan", "")))
	case !undecided: // after the agent's own restart, a problem may be much older than it seems
		s.stuck.Store(new(""))
	}
	return unsure
}
