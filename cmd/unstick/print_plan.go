package main

import (
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/unstick/unstick/internal/sys/report"
	"github.com/unstick/unstick/reconstruct"
)

func printPlan(out io.Writer, node listedNode, plan *reconstruct.Plan) {
	pods := map[types.UID]reconstruct.Pod{}
	for _, pod := range node.Pods {
		pods[pod.UID] = pod
	}
	for i, step := range plan.Steps {
		path := pathInPod(pods[step.Pod], step.Path)
		heading := podTitle(pods[step.Pod])
		if step.Pod == "" {
			path, heading = report.Quote(step.Path), "node "+report.Quote(node.Name)
		}
		if i == 0 || plan.Steps[i-1].Pod != step.Pod {
			printLine(out, "%s", heading)
		}
		printLine(out, "  %-8s %s  (%s)", step.Action, path, step.Reason)
		for _, shared := range step.Shared {
			printLine(out, "           this also cuts off %s%s", report.Quote(shared), ofPod(node, shared))
		}
	}
	for _, group := range []struct {
		label string
		all   []reconstruct.Kept
	}{{"leave", plan.Spared}, {"KEEP", plan.Kept}} {
		for _, kept := range group.all {
			printLine(out, "%-7s %s", group.label, report.Quote(kept.Path))
			printLine(out, "        %s", kept.Reason)
		}
	}
	for _, warning := range plan.Warnings {
		printLine(out, "%-7s %s", "WARNING", report.Quote(warning.Path))
		printLine(out, "        %s", warning.Reason)
	}
	for _, text := range node.Unread {
		printLine(out, "incomplete: %s", text)
	}
	if len(plan.Steps)+len(plan.Kept)+len(plan.Spared)+len(plan.Warnings) > 0 {
		printLine(out, "")
	}
}

// ofPod returns " of pod NAMESPACE/NAME" for a path in the directory of a pod whose name is known.
func ofPod(node listedNode, path string) string {
	for _, pod := range node.Pods {
		if pod.Name != "" && strings.HasPrefix(path, pod.Path+"/") {
			return " of pod " + report.Quote(pod.Namespace+"/"+pod.Name)
		}
	}
	return ""
}
