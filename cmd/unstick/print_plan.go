package main

import (
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct"
)

func printPlan(out io.Writer, node view, plan *reconstruct.Plan) {
	pods := map[types.UID]reconstruct.Pod{}
	for _, pod := range node.Pods {
		pods[pod.UID] = pod
	}
	for i, step := range plan.Steps {
		path := within(pods[step.Pod], step.Path)
		heading := title(pods[step.Pod])
		if step.Pod == "" {
			path, heading = report.Quote(step.Path), "node "+report.Quote(node.Name)
		}
		if i == 0 || plan.Steps[i-1].Pod != step.Pod {
			say(out, "%s", heading)
		}
		say(out, "  %-8s %s  (%s)", step.Action, path, step.Reason)
		for _, shared := range step.Shared {
			say(out, "           this also cuts off %s%s", report.Quote(shared), ownerOf(node, shared))
		}
	}
	for _, group := range []struct {
		label string
		all   []reconstruct.Kept
	}{{"leave", plan.Spared}, {"KEEP", plan.Kept}} {
		for _, kept := range group.all {
			say(out, "%-7s %s", group.label, report.Quote(kept.Path))
			say(out, "        %s", kept.Reason)
		}
	}
	for _, warning := range plan.Warnings {
		say(out, "%-7s %s", "WARNING", report.Quote(warning.Path))
		say(out, "        %s", warning.Reason)
	}
	for _, text := range node.Unread {
		say(out, "incomplete: %s", text)
	}
	if len(plan.Steps)+len(plan.Kept)+len(plan.Spared)+len(plan.Warnings) > 0 {
		say(out, "")
	}
}

func ownerOf(node view, path string) string {
	for _, pod := range node.Pods {
		if pod.Name != "" && strings.HasPrefix(path, pod.Path+"/") {
			return " of pod " + report.Quote(pod.Namespace+"/"+pod.Name)
		}
	}
	return ""
}
