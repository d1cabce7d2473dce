package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/sys/dirfd"
	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct"
)

// free does what nextAction says, as far as the Policy allows, and reports whether that changed something without a failure.
func (q *podQueue) free(ctx context.Context, state *podState, node *reconstruct.Node, f podFacts) (freed bool) {
	q.detachLostLoops(ctx, state, f)
	action, uid := nextAction(f), f.listed.UID
	// Planning a prune takes a list and a scan of the whole node, which is too much for saying the same again.
	if action == nil || action == prune && !f.mayPrune && (q.node.Load() == nil || !state.isNews(prune.withheld)) {
		return false
	}
	var plan *reconstruct.Plan
	var err error
	if action == prune {
		plan, err = q.planPrune(ctx, f)
	} else if plan, err = node.PlanRelease([]types.UID{uid}, reconstruct.WithPodList(listOf(f.listed))); err == nil {
		leaveToDrivers(plan, f.givenUp)
	}
	done := ""
	if err == nil {
		if q.withholdSteps(state, action, plan, f); len(plan.Steps) > 0 {
			q.withState(uid, func(state *podState) { state.acting = true })
			done, err = describeSteps(plan.Steps, f.found), plan.Apply(ctx)
			q.withState(uid, func(state *podState) { state.acting, state.actedAt = false, time.Now() })
		}
		// What a plan has to keep is a failure, since the pod then stays.
		for _, kept := range plan.Kept {
			err = errors.Join(err, fmt.Errorf("kept %s: %s", report.Quote(kept.Path), kept.Reason))
		}
	}
	allowed := action == prune && f.mayPrune || action == release && q.refusalFor(release, subject{pod: f.listed, asked: f.asked()}) == ""
	if ctx.Err() != nil || done == "" && (err == nil || !allowed) {
		return false
	}
	if err != nil {
		err = errors.New(strings.ReplaceAll(err.Error(), f.found.Path+"/", ""))
	}
	q.acted(action, f.listed, done, err)
	return err == nil
}

// withholdSteps takes out of a plan what the Policy does not allow, and says so.
func (q *podQueue) withholdSteps(state *podState, action *Action, plan *reconstruct.Plan, f podFacts) {
	withheld := map[string][]reconstruct.Step{}
	plan.Steps = slices.DeleteFunc(plan.Steps, func(step reconstruct.Step) bool {
		kind, path := action, step.Path
		if action == prune {
			path = f.found.Path
		} else if step.Persistent {
			kind = releasePersistent
		}
		refusal := q.refusalFor(kind, subject{pod: f.listed, drivers: driversAt(f.found, path), asked: f.asked()})
		withheld[refusal] = append(withheld[refusal], step)
		return refusal != ""
	})
	for refusal, steps := range withheld {
		if what := describeSteps(steps, f.found); refusal != "" && q.node.Load() != nil && state.isNews(what) {
			q.withheld(action, f.listed, what, refusal)
		}
	}
}

// driversAt returns the CSI driver and the plugin of each of the pod's volumes that is, or has a subPath, at or in path.
func driversAt(pod reconstruct.Pod, path string) (drivers []string) {
	for _, v := range pod.Volumes {
		if slices.ContainsFunc(append([]string{v.Path}, v.SubPaths...), func(own string) bool { return dirfd.Within(own, path) || dirfd.Within(path, own) }) {
			drivers = append(drivers, v.Driver, v.Plugin)
		}
	}
	return drivers
}

// planPrune trusts neither the informer nor an earlier scan.
func (q *podQueue) planPrune(ctx context.Context, f podFacts) (*reconstruct.Plan, error) {
	if err := q.prunes.Wait(ctx); err != nil {
		return nil, err
	}
	request := reconstruct.Prune{ListedAt: time.Now(), MinAge: q.MinAge, Only: []types.UID{f.listed.UID}}
	var err error
	if request.Listed, err = q.client.ListPods(ctx); err != nil {
		return nil, err
	}
	node, err := reconstruct.Scan(ctx, q.Root, reconstruct.WithProbeTimeout(q.ProbeTimeout), reconstruct.WithPodLogs(q.PodLogs))
	if err != nil {
		return nil, err
	}
	// Unless the API server has shown it as an ordinary pod, it may be static with a UUID in its manifest. Only its logs tell.
	if f.listed.Name == "" || f.listed.Static {
		if podIn(node, f.listed.UID).Name != "" {
			request.Only = []types.UID{}
		} else if !slices.ContainsFunc(node.Pods, func(pod reconstruct.Pod) bool { return pod.Name != "" && len(pod.Processes) > 0 }) {
			return nil, fmt.Errorf("it may be a static pod, which only its logs can tell, and %s has no running pod's; "+
				"give the kubelet's podLogsDir as --pod-logs-dir", report.Quote(q.PodLogs))
		}
	}
	// A plan distrusts a list that lacks a running pod. But this one is whole, and such a pod was deleted by force.
	if slices.ContainsFunc(node.Pods, func(pod reconstruct.Pod) bool { return slices.Contains(request.Listed, pod.UID) }) {
		for _, pod := range node.Pods {
			if len(pod.Processes) > 0 {
				request.Listed = append(request.Listed, pod.UID)
			}
		}
	}
	plan, err := node.PlanPrune(request)
	if err == nil {
		plan.Kept = append(plan.Kept, leaveToDrivers(plan, nil)...)
	}
	return plan, err
}
